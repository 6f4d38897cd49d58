//! A small file beside the history that holds the last cursor given out.
//!
//! SQLite reads a write-ahead log that is cut short or missing as an earlier, consistent state. Only a record kept
//! outside it can tell that acknowledged events are gone, and that their seqs would be given out twice.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use tabwire_protocol::cursor::Cursor;

pub struct Witness(File);

impl Witness {
    /// None if the file is missing or damaged.
    pub fn read(history: &Path) -> Option<Cursor> {
        fs::read_to_string(path(history)).ok()?.trim_end().parse().ok()
    }

    pub fn open(history: &Path, head: Cursor) -> io::Result<Self> {
        let witness = Self(File::options().write(true).create(true).truncate(false).open(path(history))?);
        witness.write(head)?;
        Ok(witness)
    }

    /// Makes sure that a power cut leaves the file, with this epoch. A seq that is behind does no harm.
    pub fn flush(&self, history: &Path) -> io::Result<()> {
        self.0.sync_all()?;
        File::open(history.with_file_name("."))?.sync_all()
    }

    /// Overwrites a line of fixed length, which needs no more room on the disk.
    pub fn write(&self, head: Cursor) -> io::Result<()> {
        self.0.write_all_at(format!("{:31}\n", head.to_string()).as_bytes(), 0)
    }
}

fn path(history: &Path) -> PathBuf {
    history.with_extension("head")
}
