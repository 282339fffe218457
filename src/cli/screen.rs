//! A page of text for a person. It has colour only on a terminal, and no text that is put on it can add any.

use std::io::{self, IsTerminal};

use anstyle::Style;
use comfy_table::{ContentArrangement, Table, presets::NOTHING};
use indicatif::{InMemoryTerm, ProgressBar, ProgressDrawTarget, ProgressStyle};
use terminal_size::{Height, Width, terminal_size_of};

use super::output::{self, one_line};

const BAR_WIDTH: u16 = 16;
/// Moves the cursor to the top left, and clears the screen.
const CLEAR: &str = "\x1b[H\x1b[J";

pub struct Screen {
    is_terminal: bool,
    size: Option<(Width, Height)>,
    /// Free of control characters.
    lines: Vec<(Style, String)>,
}

impl Screen {
    pub fn for_stdout() -> Self {
        Self { is_terminal: io::stdout().is_terminal(), size: terminal_size_of(io::stdout()), lines: Vec::new() }
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    pub fn line(&mut self, text: &str) {
        self.lines.push((Style::new(), one_line(text)));
    }

    pub fn blank_line(&mut self) {
        self.line("");
    }

    pub fn heading(&mut self, text: &str) {
        self.lines.push((Style::new().bold(), one_line(text)));
    }

    pub fn paragraph(&mut self, style: Style, text: &str) {
        self.wrapped(style, 0, text);
    }

    pub fn indented(&mut self, text: &str) {
        self.wrapped(Style::new(), 2, text);
    }

    /// Text is wrapped only on a terminal, so that `grep` finds it whole.
    fn wrapped(&mut self, style: Style, indent: u16, text: &str) {
        let mut table = Table::new();
        table.load_style(NOTHING).add_row([one_line(text)]);
        if let Some((Width(width), _)) = self.size {
            table.set_width(width).set_content_arrangement(ContentArrangement::Dynamic);
        }
        for column in table.column_iter_mut() {
            column.set_padding((indent, 0));
        }
        self.lines.extend(table.lines().map(|line| (style, line.trim_end().into())));
    }

    /// A table without rows is left out, and so is a column without values.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: Vec<(Style, [String; N])>) {
        if rows.is_empty() {
            return;
        }
        let shown: Vec<_> = (0..N).filter(|&at| rows.iter().any(|(_, cells)| !cells[at].is_empty())).collect();
        let (mut styles, mut cells) =
            (vec![Style::new().bold()], vec![shown.iter().map(|&at| header[at].into()).collect()]);
        for (style, row) in rows {
            styles.push(style);
            cells.push(shown.iter().map(|&at| row[at].clone()).collect::<Vec<_>>());
        }
        self.blank_line();
        self.lines.extend(styles.into_iter().zip(output::columns(&cells).lines().map(String::from)));
    }

    /// Returns whether anyone still reads.
    pub fn print(&self, after_a_blank_line: bool) -> anyhow::Result<bool> {
        output::write_stdout(&format!("{}{}", if after_a_blank_line { "\n" } else { "" }, self.text()))
    }

    /// Replaces what the terminal shows, with as much as fits.
    pub fn redraw(&mut self, warning: Option<&str>) -> anyhow::Result<()> {
        if let Some(warning) = warning {
            self.lines.insert(0, (Style::new().invert(), one_line(warning)));
        }
        let room = self.size.map_or(usize::MAX, |(_, Height(height))| usize::from(height).saturating_sub(2));
        if self.lines.len() > room {
            let hidden = self.lines.split_off(room).len();
            self.line(&format!("and {hidden} more lines"));
        }
        output::write_stdout(&format!("{CLEAR}{}", self.text())).map(drop)
    }

    fn text(&self) -> String {
        let has_colour = self.is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let line = |(style, text): &(Style, String)| {
            if has_colour { format!("{style}{text}{style:#}\n") } else { format!("{text}\n") }
        };
        self.lines.iter().map(line).collect()
    }
}

/// A bar that is `done` of `all` full.
pub fn bar(done: u64, all: u64) -> String {
    let terminal = InMemoryTerm::new(2, BAR_WIDTH + 1);
    let style = ProgressStyle::with_template(&format!("{{bar:{BAR_WIDTH}}}")).expect("the template is valid");
    let target = ProgressDrawTarget::term_like(Box::new(terminal.clone()));
    let bar = ProgressBar::with_draw_target(Some(all.max(1)), target).with_style(style).with_position(done);
    bar.tick();
    terminal.contents()
}
