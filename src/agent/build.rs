//! The crate's build script. It packs the agent's Python files into one start-up script.

use std::{env, error::Error, fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};

const SOURCES: &str = "src/agent/vm";
const TEMPLATE: &str = "src/agent/startup.template";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCES}");
    println!("cargo::rerun-if-changed={TEMPLATE}");

    let mut paths = fs::read_dir(SOURCES)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "py"));
    paths.sort();
    let mut archive = String::new();
    for path in paths {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let module = if stem == "__init__" { "vm".to_owned() } else { format!("vm.{stem}") };
        archive.extend([&module, "\0", &fs::read_to_string(&path)?, "\0"]);
    }

    let packed = BASE64_STANDARD.encode(miniz_oxide::deflate::compress_to_vec_zlib(archive.as_bytes(), 10));
    let script = fs::read_to_string(TEMPLATE)?.replace("@ARCHIVE@", &packed);
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("startup-script"), script)?)
}
