//! Builds libraries that cannot be loaded, each in its own way.

use std::fs;
use std::path::Path;
use std::process::Command;

/// It needs `libigc-absent.so`, which does not exist.
pub fn missing_dependency(path: &Path) {
    let dependency = path.with_file_name("libigc-absent.so");
    build(&dependency, "", &[]);
    build(path, "", &[&dependency]);
    fs::remove_file(dependency).unwrap();
}

/// It kills the process that loads it with `SIGSEGV`, and leaves no core file.
pub fn crashing(path: &Path) {
    let source = "#include <signal.h>
        #include <sys/prctl.h>
        __attribute__((constructor)) static void crash(void) {
            prctl(PR_SET_DUMPABLE, 0);
            signal(SIGSEGV, SIG_DFL);
            raise(SIGSEGV);
        }";
    build(path, source, &[]);
}

fn build(output: &Path, source: &str, libraries: &[&Path]) {
    let file = output.with_added_extension("c");
    fs::write(&file, source).unwrap();
    let mut gcc = Command::new("gcc");
    gcc.args(["-shared", "-fPIC", "-Wl,--no-as-needed"]).arg(file).args(libraries);
    assert!(gcc.arg("-o").arg(output).status().unwrap().success());
}
