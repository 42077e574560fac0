//! Why a call is refused.

use std::fmt;

/// The errno that hardware gives, and the rule behind it.
#[derive(Debug)]
pub struct Refusal(Box<(i32, String)>);

impl Refusal {
    #[cold]
    pub fn new(errno: i32, rule: fmt::Arguments) -> Self {
        Self(Box::new((errno, rule.to_string())))
    }

    pub fn errno(&self) -> i32 {
        self.0.0
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.1)
    }
}

impl std::error::Error for Refusal {}

/// A [`Refusal`] from an errno's name and a formatted rule.
#[macro_export]
macro_rules! refusal {
    ($errno:ident, $($rule:tt)+) => {
        $crate::Refusal::new(::libc::$errno, format_args!($($rule)+))
    };
}

/// Returns a [`Refusal`] unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($refusal:tt)+) => {
        if !$condition {
            return Err($crate::refusal!($($refusal)+));
        }
    };
}
