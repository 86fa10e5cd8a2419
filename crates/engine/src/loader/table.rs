//! Declares a table of C functions.

/// Declares a struct of function pointers, and `load`, which fills it from a
/// [`Library`](super::Library). A missing required function fails the load; an optional one is
/// `None`. Field names are the exported symbols, and each signature must match the header.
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
            $visibility fn load(library: &$crate::loader::Library) -> $crate::memory::Result<Self> {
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

pub(crate) use c_table;
