//! Checks what Rust code assumes about a C library against its real header.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// Fails unless each C expression (a constant, `sizeof`, `offsetof`) has the value beside it.
/// `prelude` is C source that includes the header, which is looked for in `include`.
pub fn check_header(include: &Path, prelude: &str, facts: &[(impl AsRef<str>, i64)]) {
    let mut source = format!("#include <stddef.h>\n{prelude}\n");
    for (expression, value) in facts {
        let fact = format!("(long long)({}) == {value}LL", expression.as_ref());
        source += &format!("_Static_assert({fact}, {fact:?});\n");
    }
    let mut gcc = Command::new("gcc");
    gcc.args(["-fsyntax-only", "-w", "-xc", "-", "-I"]).arg(include);
    let mut gcc = gcc.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("gcc");
    gcc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = gcc.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "(sizeof(uint32_t)) == 8LL")]
    fn a_wrong_fact_fails_and_is_named() {
        check_header(Path::new("."), "#include <stdint.h>", &[("sizeof(uint32_t)", 8)]);
    }
}
