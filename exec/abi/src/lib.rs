//! The kernel's RDMA interfaces, from the headers in `include/uapi/rdma`, under their C names.
//!
//! The macros here also list each size, offset and value that they declare. The tests have the C
//! compiler compare that list with the installed headers.

#![allow(non_camel_case_types, missing_docs)]

pub mod netlink;
pub mod rxe;
#[cfg(test)]
mod tests;
pub mod ucma;
pub mod uverbs;

/// Declares structures. `a b: Type` declares two fields of one type. `field: Type = "name"` gives
/// the field's name in C where that differs, and `= ""` marks bytes that have no single name in C.
macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident { $($($field:ident)+: $type:ty $(= $path:literal)?,)* })*) => {
        $(
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
            pub struct $name {
                $($(pub $field: $type,)+)*
            }

            impl Default for $name {
                fn default() -> Self {
                    zerocopy::FromZeros::new_zeroed()
                }
            }
        )*

        #[cfg(test)]
        pub(super) fn layouts() -> super::tests::StaticAssertions {
            let mut assertions = super::tests::StaticAssertions::default();
            $(
                assertions.size(stringify!($name), size_of::<$name>());
                $(
                    let _path: Option<&str> = None $(.or(Some($path)))?;
                    $(
                        let offset = std::mem::offset_of!($name, $field);
                        assertions.offset(stringify!($name), _path.unwrap_or(stringify!($field)), offset);
                    )+
                )*
            )*
            assertions
        }
    };
}
use structures;

/// Declares constants in modules. A constant's C name is `prefix` followed by its Rust name.
macro_rules! constants {
    ($($module:ident: $type:ty = $prefix:literal { $($name:ident = $value:expr,)* })*) => {
        $(
            pub mod $module {
                $(pub const $name: $type = $value;)*
            }
        )*

        #[cfg(test)]
        pub(super) fn values() -> super::tests::StaticAssertions {
            let mut assertions = super::tests::StaticAssertions::default();
            $($(assertions.value(concat!($prefix, stringify!($name)), $module::$name.into());)*)*
            assertions
        }
    };
}
use constants;
