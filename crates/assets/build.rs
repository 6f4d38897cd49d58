//! Assembles the browser files and lists them for `lib.rs` to embed.
//!
//! The scripts come from `www/bundles`, which `npm run bundle` builds from the modules in `www/src`.
//!
//! With `TABWIRE_DIST=DIR`, `DIR/sw.js` is embedded as it is and the gateway is not compiled.

#[path = "build/gateway.rs"]
mod gateway;
#[path = "build/inline.rs"]
mod inline;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};

fn main() -> Result<()> {
    for input in ["bundles", "src/console", "src/demo", "src/tombstone.js"] {
        println!("cargo::rerun-if-changed=../../www/{input}");
    }
    println!("cargo::rerun-if-env-changed=TABWIRE_DIST");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let www = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("../../www");
    let (source, bundles) = (www.join("src"), www.join("bundles"));

    fs::write(out.join("sw.js"), worker(&bundles, &out)?)?;
    fs::write(out.join("tabwire.js"), classic_script("page script", &read(&bundles.join("page.js"))?))?;

    let mut assets =
        vec![(&out, out.join("sw.js")), (&out, out.join("tabwire.js")), (&source, source.join("tombstone.js"))];
    for folder in ["console", "demo"] {
        let is_script = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "js");
        let unbundled = files(&source.join(folder))?.into_iter().filter(|file| !is_script(file));
        assets.extend(unbundled.map(|file| (&source, file)));
        assets.extend(files(&bundles.join(folder))?.into_iter().map(|file| (&bundles, file)));
    }
    assets.extend(files(&bundles.join("proxy"))?.into_iter().map(|file| (&bundles, file)));

    let mut table = String::new();
    for (base, file) in assets {
        let path = file.strip_prefix(base)?.to_string_lossy().replace('\\', "/");
        let content_type = content_type(&path)?;
        writeln!(table, "Asset {{ path: {path:?}, content_type: {content_type:?}, body: include_bytes!({file:?}) }},")?;
    }
    Ok(fs::write(out.join("assets.rs"), format!("&[{table}]"))?)
}

fn worker(bundles: &Path, out: &Path) -> Result<String> {
    if let Some(dist) = env::var_os("TABWIRE_DIST") {
        let prebuilt = Path::new(&dist).join("sw.js");
        println!("cargo::rerun-if-changed={}", prebuilt.display());
        return read(&prebuilt).context("TABWIRE_DIST must be the absolute path of a folder that holds sw.js");
    }
    let gateway::Module { glue, wasm } = gateway::build(out)?;
    let boot = read(&bundles.join("worker.js"))?;
    let module = inline::expression(&wasm);
    // A function, so that a worker that meets no stream compiles nothing, and one that traps can start afresh.
    let start = format!("wasm_bindgen.initSync({{ module: {module} }});\nreturn wasm_bindgen;");
    let script = classic_script("gateway", &format!("function instantiate() {{\n{glue}\n{start}\n}}\n\n{boot}"));
    // `worker/static-routes.js` tells the gateway from the rest of a script by its first and last lines.
    Ok(script + "/*! End of Tabwire gateway */\n")
}

/// Wraps `code` in a function, so that it declares nothing in the page or worker that loads it.
fn classic_script(name: &str, code: &str) -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!("/*! Tabwire {name} {version}, MIT licence */\n(() => {{\n\"use strict\";\n{code}}})();\n")
}

/// The files under a folder in name order, less hidden ones and type declarations.
fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name.ends_with('~') || name.ends_with(".d.ts") {
            continue;
        }
        if entry.file_type()?.is_dir() {
            found.extend(files(&entry.path())?);
        } else {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}

fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

fn content_type(path: &str) -> Result<&'static str> {
    Ok(match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("json") => "application/json",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        _ => bail!("www/src/{path} has no known content type: add one in crates/assets/build.rs"),
    })
}
