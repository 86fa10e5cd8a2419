//! Calls `libcuda.so.1` as an application does.

use std::ffi::CString;

/// Calls a function of the driver. Every argument is an integer or a pointer.
#[macro_export]
macro_rules! status {
    ($name:ident($($argument:expr),*)) => {{
        let arguments = [$($argument as usize),*];
        $crate::call_cuda(stringify!($name), &arguments)
    }};
}

/// Like [`status!`], and fails the test if the call does.
#[macro_export]
macro_rules! cu {
    ($($call:tt)*) => { assert_eq!($crate::status!($($call)*), 0, stringify!($($call)*)) };
}

/// Calls a function whose first argument receives a handle or an address.
#[macro_export]
macro_rules! make {
    ($name:ident($($argument:expr),*)) => {{
        let mut made = 0_usize;
        $crate::cu!($name(&raw mut made $(, $argument)*));
        made
    }};
}

pub fn call_cuda(name: &str, arguments: &[usize]) -> u32 {
    let name = CString::new(name).unwrap();
    type U = usize;
    let [a, b, c, d, e, f, g, h, i, j, k] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: on both supported targets each integer argument takes one register or stack word, and
    // spare ones are ignored. The tests pass valid pointers.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let function: Option<extern "C" fn(U, U, U, U, U, U, U, U, U, U, U) -> u32> =
            std::mem::transmute(libc::dlsym(library, name.as_ptr()));
        function.unwrap()(a, b, c, d, e, f, g, h, i, j, k)
    }
}
