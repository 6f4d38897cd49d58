//! Writes `www/dist` without building the bridge: `npm run dist`.

use std::{fs, io, path::Path};

fn main() -> io::Result<()> {
    let dist = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../www/dist");
    for asset in tabwire_assets::ASSETS {
        let file = dist.join(asset.path);
        fs::create_dir_all(file.parent().unwrap_or(&dist))?;
        fs::write(file, asset.body)?;
    }
    Ok(())
}
