//! PT snapshots join exactly where they overlap.

use fastrand::Rng;
use ptrail::buffer::{Seam, seam};

fn psb_plus(tsc: Option<u8>) -> Vec<u8> {
    let tsc = tsc.map_or(Vec::new(), |tsc| vec![0x19, tsc, 0, 0, 0, 0, 0, 0]);
    [[0x02, 0x82].repeat(8), tsc, vec![0x02, 0x23]].concat()
}

#[test]
fn two_windows_on_a_trace_join_if_they_share_a_psb_plus() {
    let mut rng = Rng::with_seed(1);
    let (mut joined, mut apart) = (0, 0);
    for _ in 0..5000 {
        let (mut trace, mut headers) = (Vec::new(), Vec::new());
        for tsc in 0..6 {
            let start = trace.len();
            trace.extend(psb_plus(Some(tsc)));
            headers.push(start..trace.len());
            trace.extend((0..rng.usize(..30)).map(|_| [0, 0, 4, 6][rng.usize(..4)]));
        }
        let (old_end, new_start) = (rng.usize(..=trace.len()), rng.usize(..trace.len()));
        let (old_start, new_end) =
            (rng.usize(..=old_end.min(new_start)), rng.usize(old_end.max(new_start)..=trace.len()));
        let older = [&trace[old_start..old_end], &vec![0; rng.usize(..8)]].concat();
        let newer = &trace[new_start..new_end];
        let is_shared = headers.iter().any(|it| new_start <= it.start && it.end <= old_end);
        match seam(&older, newer) {
            Some(seam) => {
                let whole = [&older[..seam.older], &newer[seam.newer..]].concat();
                assert!(is_shared && whole == trace[old_start..new_end]);
                joined += 1;
            }
            None => {
                assert!(!is_shared);
                apart += 1;
            }
        }
    }
    assert!(joined > 1000 && apart > 1000);
}

#[test]
fn the_oldest_bytes_of_the_newer_one_may_be_overwritten() {
    let older = [&[4; 9][..], &psb_plus(None), &[6]].concat();
    let newer = [&[0xff; 3][..], &psb_plus(None), &[6, 8]].concat();
    assert_eq!(seam(&older, &newer), Some(Seam { older: 28, newer: 22 }));
}

/// A search that starts afresh at each PSB would compare 10^11 bytes here.
#[test]
fn a_long_loop_without_time_is_searched_once() {
    let rounds = [psb_plus(None), vec![6; 2]].concat().repeat(100_000);
    let [older, newer] = [4, 8].map(|last| [&rounds[..], &[last]].concat());
    assert_eq!(seam(&older, &newer), None);
}
