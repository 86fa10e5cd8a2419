//! The harness itself.

use lanebench_test_drivers::Emulation;

#[test]
fn each_body_runs_in_a_child_that_finds_only_its_own_drivers() {
    for (present, absent) in [(c"libone.so.1", c"libtwo.so.1"), (c"libtwo.so.1", c"libone.so.1")] {
        Emulation::new().driver(present.to_str().unwrap(), &()).run(|_| {
            // SAFETY: the emulated library has no initialiser.
            let open =
                |name: &std::ffi::CStr| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
            assert!(!open(present).is_null() && open(absent).is_null());
        });
    }
}

#[test]
fn a_failure_in_the_child_reaches_the_parent() {
    if let Some((output, _)) = Emulation::new().output(|_| panic!("on purpose")) {
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains("on purpose"));
    }
}
