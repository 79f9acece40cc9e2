//! Names from symbol maps, and names that try to be more than text.

use super::{flame_titles, show, write_crash};
use crate::support::{Desk, json_lines};

/// The last call, as `map` names it.
#[track_caller]
fn last_call(desk: &Desk, map: &str, shift: &str) -> String {
    desk.write("map+1", map);
    let run = desk.run(&format!("calls crash.ptrail --core 1 --stack --symbols map+1{shift}"));
    run.clean().lines().nth(1).unwrap().trim().into()
}

fn nameless() -> Desk {
    let desk = Desk::new();
    write_crash(&desk, [""; 3]);
    desk
}

#[test]
fn a_map_gives_the_same_names_however_it_was_saved() {
    let (desk, expected) = (nameless(), "call 0x1004 inner+0x2 from 0x1000 outer+0x6");
    let map = "0000000000000ffa T outer\n0000000000000ffa t alias\n0000000000001002 t inner\n";
    let variants = [
        map.into(),
        map.trim_end().into(),
        map.replace('\n', "\r\n"),
        map.replace('\n', "\r"),
        map.replace('\n', "\n\n"),
        map.replace(' ', "\t"),
        map.replace("ffa", "FFA"),
        map.replace("inner", "inner\t[module]"),
        format!("\u{feff}{map}"),
        format!("# cat /proc/kallsyms\n{map}"),
        format!("1004000 T later\n{map}                 U undefined\n0 A zero\n"),
    ];
    for variant in variants {
        assert_eq!(last_call(&desk, &variant, ""), expected, "{variant:?}");
    }
    assert_eq!(last_call(&desk, "0fa T outer\n102 t inner\n", "+0xf00"), expected);
    // Data ends the function before it, and names no code.
    assert_eq!(
        last_call(&desk, "1000 T outer\n1002 D data\n", ""),
        "call 0x1004 from 0x1000 outer"
    );
}

#[test]
fn a_useless_map_is_refused_and_stray_lines_are_named() {
    let desk = nameless();
    let run = |map: &str| {
        desk.write("map", map);
        desk.run("tail crash.ptrail --symbols map")
    };
    run("0000000000000000 T outer\n0000000000000000 t inner\n")
        .assert_fails(1, "map: every address is zero");
    run("The real System.map is in the linux-image-<version>-dbg package\n")
        .assert_fails(1, "map: no symbols of code");
    run("ffffffffffffffff B The real System.map is elsewhere\n").assert_fails(1, "no symbols");
    run("1000 T outer\n10[ 3.1] eth0: up\n").assert_fails(0, "no symbols: 1, from line 2 on");
}

#[test]
fn hostile_names_stay_text() {
    let names = ["\x1b]0;x\x07\n\u{202e}\u{9b}", "</text><script>\"a\"&b;c\u{ffff}", "count 12"];
    let shown = r"\u{1b}]0;x\u{7}\n\u{202e}\u{9b}";
    let desk = Desk::new();
    write_crash(&desk, names);
    for command in ["tail", "tail --merge", "calls", "calls --stack"] {
        let text = desk.run(&format!("{command} crash.ptrail")).clean();
        assert!(text.contains(shown) && text.contains("<script>\"a\"&b;c"), "{text}");
        assert!(text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{text:?}");
    }
    let json = json_lines(&show(&desk, "branches crash.ptrail --format json").join("\n"));
    assert!(json.iter().any(|line| line["from_symbol"] == shown));

    let perfetto = desk.command("export crash.ptrail --to perfetto -o -").output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&perfetto).contains(shown));

    // Neither a semicolon nor a number at the end may make a frame or a count of its own.
    let expected = [
        "&lt;/text&gt;&lt;script&gt;&quot;a&quot;&amp;b\u{37e}c\\u{ffff} (7",
        "\\u{1b}]0\u{37e}x\\u{7}\\n\\u{202e}\\u{9b} (10",
        "all (10",
        "core 1 (10",
        "count\u{a0}12 (2",
    ];
    assert_eq!(flame_titles(&desk, "crash.ptrail --core 1 --no-trim"), expected);
    let svg = desk.run("export crash.ptrail --to flamegraph -o -").clean();
    assert_eq!(svg.matches("<script").count(), 1, "only the graph's own");
}
