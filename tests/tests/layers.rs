//! A layer imports only those above it in the table on its crate's front page.

use std::fs;
use std::path::Path;

/// The lines of a module's files, less the comments.
fn code(module: &Path) -> String {
    if let Ok(children) = fs::read_dir(module) {
        return children.map(|child| code(&child.unwrap().path())).collect();
    }
    let text = fs::read_to_string(module.with_extension("rs")).unwrap();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The first name of each path that begins with `crate::`, and all names in a list there.
fn imports(code: &str) -> impl Iterator<Item = &str> {
    let is_break = |letter: char| !letter.is_alphanumeric() && letter != '_';
    code.split("crate::").skip(1).flat_map(move |path| {
        let end = if path.starts_with('{') { path.find(';') } else { path.find(is_break) };
        path[..end.unwrap()].split(is_break)
    })
}

fn assert_layered(folder: &str) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder);
    let front = fs::read_to_string(source.join("lib.rs")).unwrap();
    let rows = front.lines().filter(|line| line.starts_with("//! |"));
    let layers: Vec<_> = rows.filter_map(|row| row.split('`').nth(1)).collect();
    for module in front.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';'))
    {
        assert!(layers.contains(&module), "{folder}: `{module}` is not in the table");
    }
    let mut upward = Vec::new();
    for (place, layer) in layers.iter().enumerate() {
        let code = code(&source.join(layer));
        let wrong = imports(&code).filter(|name| layers[place + 1..].contains(name));
        upward.extend(wrong.map(|name| format!("`{layer}` imports `{name}`")));
    }
    assert!(upward.is_empty(), "{folder}: {upward:#?}");
}

#[test]
fn the_core_is_layered() {
    assert_layered("core/src");
}

#[test]
fn the_host_library_is_layered() {
    assert_layered("host-tools/src");
}
