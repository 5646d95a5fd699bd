//! What users and producers wrote, made fit to show.

use std::fmt::Write as _;

use crate::proto::Tenant;

const MAX_TENANT_NAME_BYTES: usize = 64;

/// Control codes, and the characters that reorder or break a line without being seen.
pub fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line that a terminal only displays: unsafe characters and stray bytes become escapes.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_unsafe(character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// Short and printable. One that had to be changed ends in its hash, so that two stay two.
pub fn tenant_name(name: &[u8], id: u64) -> String {
    let mut shown = printable(&name[..name.len().min(MAX_TENANT_NAME_BYTES + 4)]);
    shown.truncate(shown.floor_char_boundary(MAX_TENANT_NAME_BYTES));
    if shown.as_bytes() == name { shown } else { shown + &hash_mark(id) }
}

fn hash_mark(id: u64) -> String {
    format!("#{:08x}", (id ^ id >> 32) as u32)
}

impl Tenant {
    /// Its name, or its hash while that is not known.
    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| hash_mark(self.id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_and_stray_bytes_become_escapes() {
        assert_eq!(printable(b"a\x1b[2J\n\xff\x07"), r"a\u{1b}[2J\n\xff\u{7}");
        assert_eq!(printable("é\u{9b}1m\u{202e}"), r"é\u{9b}1m\u{202e}");
    }

    #[test]
    fn a_tenants_name_is_short_and_printable_and_says_when_it_was_changed() {
        assert_eq!(tenant_name("é b".as_bytes(), 1), "é b");
        assert_eq!(tenant_name(b"\x1b[2J", 2), r"\u{1b}[2J#00000002");
        assert_eq!(tenant_name("€".repeat(500).as_bytes(), 3), "€".repeat(21) + "#00000003");
        assert_eq!(Tenant { id: 4, name: None, available: 1 }.label(), "#00000004");
    }
}
