//! Text for messages and logs.

use icu_properties::{
    CodePointMapData, CodePointSetData,
    props::{DefaultIgnorableCodePoint, GeneralCategory},
};

/// An error with its causes, which is where libraries say what went wrong.
pub fn error_chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A program's output without colours or other unprintable characters. Each redraw of a progress bar becomes a line.
pub fn plain_text(output: &str) -> String {
    let lines = output.replace("\r\n", "\n").replace('\r', "\n");
    let mut text = anstream::adapter::strip_str(&lines).to_string();
    text.retain(|character| !is_unprintable(character));
    text
}

/// Whether the character could command a terminal, reorder the text around it, or hide in it.
pub fn is_unprintable(character: char) -> bool {
    use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator};
    match character {
        // The last two only choose between the plain and the coloured form of an emoji.
        '\n' | '\t' | ' '..='~' | '\u{fe0e}' | '\u{fe0f}' => false,
        _ => {
            let category = CodePointMapData::<GeneralCategory>::new().get(character);
            matches!(category, Control | Format | LineSeparator | ParagraphSeparator)
                || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
        }
    }
}

/// For text from Google, a VM or a user. The form `\u001b` means the same character in a string of JSON, so such
/// output keeps its meaning.
pub fn escape_unprintable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
