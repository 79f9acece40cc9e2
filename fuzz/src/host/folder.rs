//! The input of the targets that read files.

use std::fs;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// A main file and those beside it. The main one comes last, so that the fuzzer can change its size.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Folder<'a> {
    /// What the target does with it, as [`Choices`](crate::Choices).
    pub choices: &'a [u8],
    /// The paths and contents of the other files.
    pub others: Vec<(&'a str, &'a [u8])>,
    /// The content of the main file.
    #[serde(skip)]
    pub main: &'a [u8],
}

impl<'a> Folder<'a> {
    /// The folder in a fuzzer's input.
    pub fn read(input: &'a [u8]) -> Option<Self> {
        let (folder, main) = postcard::take_from_bytes(input).ok()?;
        Some(Self { main, ..folder })
    }

    /// The folder as a fuzzer's input.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&postcard::to_extend(self, Vec::new()).unwrap(), self.main].concat()
    }

    /// Whether `path` stays inside whichever folder it is joined to.
    pub fn contains(path: &Path) -> bool {
        path.components().all(|part| matches!(part, Component::Normal(_)))
    }

    /// Writes the files to a new temporary folder, unless a path leaves it or cannot be made.
    pub fn write(&self, main_name: &str) -> Option<TempDir> {
        let root = TempDir::new().unwrap();
        for &(path, bytes) in self.others.iter().chain(&[(main_name, self.main)]) {
            let path = Self::contains(path.as_ref()).then(|| root.path().join(path))?;
            fs::create_dir_all(path.parent()?).ok()?;
            fs::write(path, bytes).ok()?;
        }
        Some(root)
    }
}
