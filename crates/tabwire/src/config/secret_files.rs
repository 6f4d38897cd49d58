//! `secret_file = "/run/secrets/app"` stands for `secret` with that file's text. So it is for any key that takes text.

use std::{fs::File, io::Read};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

pub const SUFFIX: &str = "_file";
const MAX_BYTES: u64 = 64 << 10;

/// An offset in the configuration, and what is wrong there.
type Mistake = (usize, String);

/// The file's text, less the line end that editors and `echo` add.
pub fn read(path: &str) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot read {path}: {error}"))? as u64 > MAX_BYTES {
        return Err(format!("{path} is larger than {MAX_BYTES} bytes"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.trim_end_matches(['\r', '\n']).into())
}

/// Replaces each such key in the table, at any depth.
pub fn substitute(table: &mut DeTable<'_>) -> Result<(), Mistake> {
    for (mut key, mut value) in std::mem::take(table) {
        let offset = key.span().start;
        match (key.get_ref().strip_suffix(SUFFIX), value.get_ref().as_str()) {
            (Some(name), Some(path)) => {
                let text = read(path).map_err(|problem| (offset, problem))?;
                value = Spanned::new(value.span(), DeValue::String(text.into()));
                key = Spanned::new(key.span(), name.to_owned().into());
            }
            _ => substitute_within(value.get_mut())?,
        }
        if table.contains_key(&key) {
            return Err((offset, format!("give {0} or {0}{SUFFIX}, not both", key.get_ref())));
        }
        table.insert(key, value);
    }
    Ok(())
}

fn substitute_within(value: &mut DeValue<'_>) -> Result<(), Mistake> {
    match value {
        DeValue::Table(table) => substitute(table),
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| substitute_within(item.get_mut())),
        _ => Ok(()),
    }
}
