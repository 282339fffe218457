//! A text with its escapes undone, which still knows where each byte came from.

use std::ops::Range;

/// Reads an escape at the start of the bytes, and returns what it stands for and how long it is.
type ReadEscape = fn(&[u8]) -> Option<(Vec<u8>, usize)>;

pub struct Unescaped {
    pub bytes: Vec<u8>,
    /// For each byte, its place in the original text.
    origins: Vec<Range<usize>>,
}

impl Unescaped {
    /// The text as it is, as a string in JSON or C, as such a string within another, as a URL, and as a form.
    pub fn all(text: &str) -> Vec<Self> {
        let plain = Self { bytes: text.into(), origins: (0..text.len()).map(|at| at..at + 1).collect() };
        let string = plain.unescape(backslash_escape);
        let nested = string.unescape(backslash_escape);
        let (url, form) = (plain.unescape(url_escape), plain.unescape(form_escape));
        let mut forms = Vec::<Self>::new();
        for form in [plain, string, nested, url, form] {
            if forms.iter().all(|other| other.bytes != form.bytes) {
                forms.push(form);
            }
        }
        forms
    }

    /// `range` is not empty.
    pub fn origin_of(&self, range: &Range<usize>) -> Range<usize> {
        self.origins[range.start].start..self.origins[range.end - 1].end
    }

    fn unescape(&self, read_escape: ReadEscape) -> Self {
        let mut form = Self { bytes: Vec::new(), origins: Vec::new() };
        let mut at = 0;
        while at < self.bytes.len() {
            let (bytes, length) = read_escape(&self.bytes[at..]).unwrap_or_else(|| (vec![self.bytes[at]], 1));
            form.origins.extend(std::iter::repeat_n(self.origin_of(&(at..at + length)), bytes.len()));
            form.bytes.extend(bytes);
            at += length;
        }
        form
    }
}

fn backslash_escape(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    match text.strip_prefix(b"\\")?.first()? {
        b'\'' => Some((vec![b'\''], 2)),
        b'x' => Some((vec![byte(text.get(2..4)?, 16)?], 4)),
        b'0'..=b'3' => Some((vec![byte(text.get(1..4)?, 8)?], 4)),
        // The longest is a pair of surrogates.
        _ => [2, 6, 12].into_iter().find_map(|length| {
            let string: String = serde_json::from_slice(&[b"\"", text.get(..length)?, b"\""].concat()).ok()?;
            Some((string.into_bytes(), length))
        }),
    }
}

fn url_escape(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    Some((vec![byte(text.strip_prefix(b"%")?.get(..2)?, 16)?], 3))
}

fn form_escape(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    if text.starts_with(b"+") { Some((vec![b' '], 1)) } else { url_escape(text) }
}

fn byte(digits: &[u8], radix: u32) -> Option<u8> {
    u8::from_str_radix(std::str::from_utf8(digits).ok()?, radix).ok()
}
