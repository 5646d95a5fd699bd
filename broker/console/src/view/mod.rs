//! Markup that several pages use. `maud` escapes all that is put into it, and what a user or a
//! client has named also goes through `printable`, so that it cannot hide or reorder other text.

pub mod chart;
pub mod format;
pub mod layout;
pub mod links;
pub mod listing;
pub mod parts;
pub mod payload;
pub mod records;
