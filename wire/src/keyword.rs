//! A macro for enums whose variants each have a word, for parsing and display.

/// Defines an enum with the word of each variant, and from those its `ALL`, `NAMED`, `name` and
/// `Display`. A variant with a discriminant is written `Variant = "word" as 7`.
#[doc(hidden)]
#[macro_export]
macro_rules! keywords {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $variant:ident = $word:literal $(as $number:literal)?,)*
    }) => {
        $(#[$meta])*
        pub enum $name {
            $(#[doc = concat!("`", $word, "`.")] $(#[$doc])* $variant $(= $number)?,)*
        }

        impl $name {
            /// Every value, in order.
            #[doc(hidden)]
            pub const ALL: [Self; Self::NAMED.len()] = [$(Self::$variant,)*];

            /// Every value, with the word that users write.
            #[doc(hidden)]
            pub const NAMED: &[(&str, Self)] = &[$(($word, Self::$variant),)*];

            /// The word that users write.
            #[doc(hidden)]
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
