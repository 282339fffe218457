//! Text for messages and logs.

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

/// A program's output without colours or other control characters. Each redraw of a progress bar becomes a line.
pub fn plain_text(output: &str) -> String {
    let lines = output.replace("\r\n", "\n").replace('\r', "\n");
    let mut text = anstream::adapter::strip_str(&lines).to_string();
    text.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
    text
}
