//! A command's words as a script that passes them on unchanged.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};

use super::files::{Selection, Shipped};
use crate::text::is_unprintable;

/// Refuses what only a shell could run, which would otherwise fail after the wait for a TPU.
pub fn script(words: &[OsString]) -> Result<String> {
    let program = words.first().map(|word| word.to_string_lossy()).unwrap_or_default();
    ensure!(!program.is_empty(), "name the command after --, as in: tpuq submit --pool lab -- python3 train.py");
    if !Path::new(&*program).is_file() {
        if program.contains(char::is_whitespace) {
            bail!(
                "{program:?} would be taken for the name of a program; leave the quotes out, or put bash -c before it"
            );
        }
        ensure!(!program.contains('='), "{program:?} would be taken for the name of a program; give it to --env");
    }
    Ok(words.iter().map(|word| quote(word.as_bytes())).collect::<Vec<_>>().join(" "))
}

/// Refuses a program, or an interpreter's script, that the VM will not find among the shipped files or cannot start.
pub fn check_files(words: &[OsString], selection: &Selection) -> Result<()> {
    let Some(program) = words.first().map(Path::new) else { return Ok(()) };
    let shown = program.display();
    if program.as_os_str().as_bytes().contains(&b'/') {
        if let Some(Shipped::File { mode, .. }) = shipped(program, selection)? {
            ensure!(
                mode & 0o111 != 0,
                "{shown} is not executable; run `chmod +x` on it, or put its interpreter before it"
            );
        }
    } else if is_a_script(program) && selection.files.contains_key(program) {
        bail!("{shown} would be looked for on the VM's PATH; write ./{shown}, or put its interpreter before it");
    }
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let is_an_interpreter = name.starts_with("python") || name == "bash" || name == "sh";
    if let Some(script) = words.get(1).map(Path::new).filter(|word| is_an_interpreter && is_a_script(word)) {
        shipped(script, selection)?;
    }
    Ok(())
}

/// `None` for an absolute path outside the directory, which the VM may have.
fn shipped<'a>(path: &Path, selection: &'a Selection) -> Result<Option<&'a Shipped>> {
    let (shown, real) = (path.display(), selection.root.join(path).canonicalize().unwrap_or_else(|_| PathBuf::new()));
    let found = real.strip_prefix(&selection.root).ok().and_then(|inside| selection.files.get_key_value(inside));
    match found {
        Some((inside, _)) if path.is_absolute() => {
            bail!("the files are at another path on the VM; write ./{} in place of {shown}", inside.display())
        }
        Some((_, file)) => Ok(Some(file)),
        None if path.is_absolute() => Ok(None),
        None if real.exists() => {
            bail!("{shown} is not among the files that are shipped; see .gitignore, or `git add` it")
        }
        None => {
            bail!("{} has no file {shown}; check the name, or go to the project's directory", selection.root.display())
        }
    }
}

fn is_a_script(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "py" || it == "sh") && !path.as_os_str().as_bytes().starts_with(b"-")
}

/// A script is UTF-8 and loses the CR of each CRLF, so such bytes are written as escapes.
fn quote(word: &[u8]) -> String {
    let printable = str::from_utf8(word).ok().filter(|text| !text.contains(is_unprintable));
    match printable.map(shlex::try_quote) {
        Some(Ok(quoted)) => quoted.into(),
        _ => format!("$'{}'", word.escape_ascii()),
    }
}

/// The start of a Run's name: `train` for `python3 src/train.py --lr 1`.
pub fn stem(words: &[OsString]) -> String {
    let paths = || words.iter().map(Path::new);
    let script = paths().find(|path| is_a_script(path) && path.is_file());
    let stem = script.or(paths().next()).and_then(Path::file_stem).unwrap_or_default().to_string_lossy().to_lowercase();
    let parts: Vec<_> = stem.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty()).collect();
    let name: String = parts.join("-").chars().take(30).collect();
    if name.is_empty() { "run".into() } else { name.trim_end_matches('-').into() }
}

#[cfg(test)]
mod tests {
    use std::{os::unix::ffi::OsStringExt, process::Command};

    use super::*;

    #[test]
    fn a_command_that_cannot_start_in_the_shipped_files_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in [("train.sh", ""), ("main.py", ""), ("local.py", ""), (".gitignore", "local.py")] {
            std::fs::write(directory.path().join(name), text).unwrap();
        }
        let selection = Selection::of(directory.path()).unwrap();
        let check = |line: &str| check_files(&line.split(' ').map(Into::into).collect::<Vec<_>>(), &selection);
        let absolute = format!("python3 {}/main.py", selection.root.display());
        for (line, fix) in [
            ("./train.sh", "chmod +x"),
            ("train.sh", "write ./train.sh"),
            ("python3 mian.py", "has no file mian.py"),
            ("python3 local.py", ".gitignore"),
            (&absolute, "write ./main.py"),
        ] {
            assert!(check(line).unwrap_err().to_string().contains(fix), "{line}");
        }
        for line in ["bash ./train.sh", "python3 main.py out.py", "python3 -m a.py", "/opt/bin/python /opt/a.py", "ls"]
        {
            check(line).unwrap();
        }
    }

    #[test]
    fn bash_gives_the_command_each_word_as_it_was() {
        let words: [&[u8]; 14] = [
            b"",
            b"a b",
            b"$HOME `id` $(id)",
            b"it's \"so\"",
            b"*",
            b"~",
            b"{a,b}",
            b"#!",
            b"back\\slash\\",
            b"two\nlines\n",
            b"crlf\r\n'",
            b"\x1b[2J\xff7",
            "模型 é\u{feff}".as_bytes(),
            b"--lr=1e-3;",
        ];
        let command = [b"printf".as_slice(), b"%s\\0"].into_iter().chain(words);
        let script = script(&command.map(|word| OsString::from_vec(word.into())).collect::<Vec<_>>()).unwrap();
        assert!(!script.contains(is_unprintable), "{script}");
        let printed = Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
        assert_eq!(printed, [words.join(&0), vec![0]].concat());
    }
}
