//! Declares a table of C functions, and calls them.

/// Declares a struct of function pointers, and `load`, which fills it from a
/// [`Library`](super::Library). A missing required function fails the load; an optional one is
/// `None`. Field names are the exported symbols, and each signature must match the header.
#[macro_export]
macro_rules! c_table {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $table:ident {
            required { $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)* }
            $(optional {
                $(fn $optional:ident($($o_argument:ident: $o_type:ty),* $(,)?) $(-> $o_result:ty)?;)*
            })?
        }
    ) => {
        $(#[$attribute])*
        #[allow(non_snake_case)]
        $visibility struct $table {
            $($visibility $name: unsafe extern "C" fn($($argument: $type),*) $(-> $result)?,)*
            $($(
                $visibility $optional:
                    Option<unsafe extern "C" fn($($o_argument: $o_type),*) $(-> $o_result)?>,
            )*)?
        }

        impl $table {
            $visibility fn load(library: &$crate::Library) -> ::std::result::Result<Self, $crate::Missing> {
                // SAFETY: each field's type is the signature that the table's author took from
                // the library's header.
                unsafe {
                    Ok(Self {
                        $($name: library.function(stringify!($name))?,)*
                        $($($optional: library.function(stringify!($optional)).ok(),)*)?
                    })
                }
            }
        }
    };
}

/// Calls a function of the table `$driver.api`, and passes its name and status to `$driver.check`.
/// The call is unsafe.
#[macro_export]
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $driver.check(stringify!($function), ($driver.api.$function)($($argument),*))
    };
}

/// The string that a C function stored in `bytes`. One that fills them may have no NUL.
pub fn c_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)).into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_text_ends_at_its_nul_or_with_its_field() {
        let fields: [&[u8]; 4] = [b"GPU\0old", b"full", b"\xff\0", b""];
        assert_eq!(fields.map(super::c_text), ["GPU", "full", "\u{fffd}", ""]);
    }
}
