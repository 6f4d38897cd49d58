//! `tabwire init`, `check` and `assets`.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use tabwire_assets::ASSETS;

use crate::{
    config::{self, Config},
    tls::Certificate,
};

/// How the scripts of every release begin.
const BANNERS: [&str; 2] = ["/*! Tabwire ", "// Removes Tabwire "];

pub fn init(file: &Path) -> Result<()> {
    let created = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(file);
    let written = created.and_then(|mut file| file.write_all(config::template().as_bytes()));
    written.with_context(|| format!("cannot create {}", file.display()))?;
    println!("Wrote {0}. Start the bridge with: tabwire serve --config {0}", file.display());
    Ok(())
}

pub fn check(config: &Config) -> Result<()> {
    Certificate::load(config)?;
    for warning in config.warnings() {
        eprintln!("warning: {warning}");
    }
    println!("The configuration is valid.\n  listen   {}", config.listen);
    if config.has_bridge() {
        let storage = config.redis_url.as_ref().map_or(config.data_dir.display().to_string(), |_| "Redis".into());
        println!("  storage  {storage}");
    }
    for target in config.proxy.iter().flat_map(|proxy| &proxy.targets) {
        let host = target.host.as_deref().unwrap_or("*");
        let path = target.path.as_deref().unwrap_or("/");
        println!("  proxy    {host}{path} to {}", target.url);
    }
    for app in &config.apps {
        let relay = app.upstream.as_ref().and_then(|upstream| upstream.url.host_str());
        println!(
            "  app      {}, key {}{}",
            app.id,
            app.key,
            relay.map_or(String::new(), |host| format!(", relays {host}"))
        );
    }
    Ok(())
}

/// Writes nothing if that would replace a file of the site's own.
pub fn assets(dir: &Path) -> Result<()> {
    let scripts = ASSETS.iter().filter(|asset| !asset.path.contains('/'));
    for asset in scripts.clone() {
        check_replaceable(&dir.join(asset.path))?;
    }
    for asset in scripts {
        let file = dir.join(asset.path);
        let written = fs::create_dir_all(dir).and_then(|()| fs::write(&file, asset.body));
        written.with_context(|| format!("cannot write {}", file.display()))?;
        println!("{}", file.display());
    }
    Ok(())
}

fn check_replaceable(file: &Path) -> Result<()> {
    let present = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        read => read.with_context(|| format!("cannot read {}", file.display()))?,
    };
    ensure!(
        present.is_empty() || BANNERS.iter().any(|banner| present.starts_with(banner.as_bytes())),
        "{} is not Tabwire's, so nothing was written. Write the files to another folder, such as public/tabwire, and \
         add importScripts(\"/tabwire/sw.js\") to the top of your own worker",
        file.display()
    );
    Ok(())
}
