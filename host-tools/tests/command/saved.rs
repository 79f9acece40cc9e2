//! Text inputs as people save them give the same result as clean ones.

use std::fs;

use crate::support::{Desk, SAMPLE};

/// Forms of `text`, by name.
pub fn forms(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("byte-order mark", format!("\u{feff}{text}").into()),
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("blank lines", format!("\n\n{}", text.replace('\n', "\n\n")).into()),
        ("spaces", format!("  {}", text.replace('\n', " \t\n  ")).into()),
        ("no last line feed", text.trim_end().into()),
        ("title", format!("Saved on Monday, 4 a.m.\n\n{text}").into()),
        ("title in Latin-1", [b"Donn\xe9es\n", text.as_bytes()].concat()),
    ]
}

/// `text` with each word that is a long hex number in upper case.
pub fn upper_hex(text: &str) -> String {
    let words = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric()).map(|word| {
        let digits = word.trim_start_matches("0x").chars().take_while(char::is_ascii_hexdigit);
        if digits.count() >= 6 { word.to_uppercase() } else { word.into() }
    });
    words.collect()
}

/// `arguments` and then a file give the same for each of `forms` as for `clean`. It gives that.
fn same_for_all(desk: &Desk, arguments: &str, clean: &str, forms: Vec<(&str, Vec<u8>)>) -> String {
    desk.write("clean", clean);
    let expected = desk.run_with(arguments, ["clean"]).clean();
    for (name, bytes) in forms {
        let path = format!("{name} d'été.json");
        desk.write(&path, bytes);
        assert_eq!(desk.run_with(arguments, [path]).clean(), expected, "{name}");
    }
    expected
}

#[test]
fn a_console_log() {
    let desk = Desk::new();
    let log = desk.run(&format!("export {SAMPLE} --to console -o -")).clean();
    let mut forms = forms(&log);
    // A log that never has a line feed is one long line.
    let long = "noise\r".repeat((1 << 20) / 6 - 10) + &log.replace('\n', "\r");
    forms.push(("CR after a megabyte", long.into()));
    assert_eq!(
        same_for_all(&desk, "insns", &log, forms),
        desk.run(&format!("insns {SAMPLE}")).clean()
    );
}

#[test]
fn a_bundle() {
    let desk = Desk::new();
    desk.run(&format!("export {SAMPLE} --to lldb -o b")).clean();
    let json = fs::read_to_string(desk.path().join("b/trace.json")).unwrap();
    let json = json.replace("\"threads/", "\"b/threads/").replace("\"modules/", "\"b/modules/");
    let mut forms = forms(&json);
    forms.push(("upper case", upper_hex(&json).into()));
    assert!(same_for_all(&desk, "insns", &json, forms).contains("evaluate"));

    desk.write("b/trace.json", "My trace\n{\n,");
    desk.run("insns b").assert_fails(1, "key must be a string at line 3");
}

#[test]
fn a_symbol_map() {
    let desk = Desk::new();
    let map = "00000000004000ab T first\n000000000040014a t second\t[module]\n";
    let mut forms = forms(map);
    forms.push(("upper case", upper_hex(map).into()));
    forms.push(("0X", map.replace("0000000000", "0X").into()));
    forms.push(("no-break spaces", map.replace(' ', "\u{a0}").into()));
    let arguments = "insns sample.pt --code sample.elf@0x400000 --symbols";
    let listing = same_for_all(&desk, arguments, map, forms);
    assert!(listing.contains("first+0x") && listing.contains("second+0x"), "{listing}");
}
