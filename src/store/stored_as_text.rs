//! Enums that are stored as words.

/// Declares an enum that is stored as a word.
macro_rules! stored_as_text {
    ($(#[$meta:meta])* $visibility:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $visibility enum $name { $($(#[$variant_meta])* $variant,)+ }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl TryFrom<String> for $name {
            type Error = std::io::Error;

            fn try_from(word: String) -> std::io::Result<Self> {
                match word.as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(std::io::Error::other(format!("unknown word {word:?}"))),
                }
            }
        }
    };
}

pub(super) use stored_as_text;
