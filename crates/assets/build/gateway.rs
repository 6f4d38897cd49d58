//! Compiles the gateway to WebAssembly and binds it for a classic script.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wasm_bindgen_cli_support::Bindgen;

const TARGET: &str = "wasm32-unknown-unknown";

pub struct Module {
    /// JavaScript that declares `wasm_bindgen`.
    pub glue: String,
    pub wasm: Vec<u8>,
}

pub fn build(out: &Path) -> Result<Module> {
    for input in ["gateway-wasm", "crates/protocol", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../../{input}");
    }
    add_target()?;
    let mut output = Bindgen::new()
        .input_path(compile(out)?)
        .no_modules(true)?
        .typescript(false)
        .omit_default_module_path(true)
        .remove_name_section(true)
        .remove_producers_section(true)
        .generate_output()
        .context("wasm-bindgen refused the gateway")?;
    Ok(Module { glue: output.js().to_owned(), wasm: output.wasm_mut().emit_wasm() })
}

fn add_target() -> Result<()> {
    let libraries = Command::new(env::var("RUSTC")?).args(["--print", "target-libdir", "--target", TARGET]).output()?;
    if Path::new(String::from_utf8(libraries.stdout)?.trim()).is_dir() {
        return Ok(());
    }
    let added = Command::new("rustup").args(["target", "add", TARGET]).status().is_ok_and(|status| status.success());
    ensure!(added, "Rust's {TARGET} target is missing, and `rustup target add {TARGET}` failed");
    Ok(())
}

fn compile(out: &Path) -> Result<PathBuf> {
    // The outer cargo has locked its own folder. This one lies beside the profiles' folders, so that check, clippy,
    // debug and release builds share one compilation.
    let target_dir = out.ancestors().nth(4).context("OUT_DIR is not inside a target folder")?.join("gateway");
    // The host's flags do not suit WebAssembly, and panic messages must not carry the builder's home folder.
    let flags = format!("--remap-path-prefix={}=cargo", env::var("CARGO_HOME")?);
    let status = Command::new(env::var("CARGO")?)
        .args(["rustc", "--locked", "--package", "tabwire-gateway", "--lib", "--crate-type", "cdylib"])
        .args(["--profile", "worker", "--target", TARGET])
        .env("CARGO_TARGET_DIR", &target_dir)
        .env("CARGO_BUILD_BUILD_DIR", &target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    ensure!(status.success(), "the gateway did not compile");
    Ok(target_dir.join(TARGET).join("worker/tabwire_gateway.wasm"))
}
