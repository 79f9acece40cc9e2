//! The vectors on which we differ from libipt on purpose, and exactly how.

use serde_json::{Value, json};

use crate::vector::Vector;

#[derive(Clone, Copy, PartialEq)]
enum Difference {
    /// The manual and perf have PWRE's hardware flag in bit 7. These vectors set bit 3.
    PowerEntryFlag,
    /// libipt lets time step back. We hold it still.
    TimeHoldsStill,
    /// libipt gives the OVF of erratum SKD007 a size of 2, although it takes 3 bytes.
    CutCycSize,
    /// libipt reads ahead, and so announces a PSB+ before the instructions that lead up to it, as
    /// well as or instead of at its place.
    ReadAheadPsb,
    /// libipt reads ahead while it synchronises, and an error there costs it the PSB+ before.
    ReadAheadError,
    /// libipt reads ahead from an OVF, and an error there costs it the overflow.
    ReadAheadOverflow,
    /// libipt's tick is sometimes at the branch and sometimes at its target. Ours is at the target.
    TickAtTarget,
}

use Difference::*;

/// By case, which covers its file for each processor.
const TABLE: &[(&str, Difference)] = &[
    ("cbr-mtc-cyc-mtc", TimeHoldsStill),
    ("dump-all-packets", PowerEntryFlag),
    ("dump-all-packets", ReadAheadOverflow),
    ("mwait-pwre-exstop_ip-fup-ovf", PowerEntryFlag),
    ("mwait-pwre-exstop_ip-ovf", PowerEntryFlag),
    ("mwait-pwre-ovf", PowerEntryFlag),
    ("ovf-pwre-pwrx-tip_pge", PowerEntryFlag),
    ("psb-psb", ReadAheadPsb),
    ("psb_nofup-psb", ReadAheadPsb),
    ("ptdump-last-ip", ReadAheadError),
    ("ptxed-resync-nomap-psb", ReadAheadPsb),
    ("ptxed-resync-psb-nomap-psb", ReadAheadPsb),
    ("ptxed-tick", TickAtTarget),
    ("pwre-exstop_ip-pwrx", PowerEntryFlag),
    ("skd007", CutCycSize),
    ("tip_pge-pwre-pwrx-tip_pgd", PowerEntryFlag),
    ("tma-reserved_ctc", ReadAheadError),
    ("tma-reserved_fc", ReadAheadError),
    ("tsc-cbr-cyc-tsc", TimeHoldsStill),
    ("tsc-tma-cbr-cyc-mtc", TimeHoldsStill),
    ("tsc-tma-cbr-mtc-cyc-mtc", TimeHoldsStill),
    ("tsc-tma-cbr-mtc-cyc-tsc", TimeHoldsStill),
    ("tsc-tma-cbr-mtc-cyc_calibrate", TimeHoldsStill),
    ("tsc-tma-mtc-tsc", TimeHoldsStill),
    ("tsx-no_spurious_commit", ReadAheadPsb),
];

fn differences(vector: &Vector) -> impl Iterator<Item = Difference> {
    TABLE.iter().filter(|(case, _)| *case == vector.case).map(|(_, difference)| *difference)
}

/// libipt's list, changed to what we mean to give.
pub fn expected(vector: &Vector, list: &str) -> Vec<Value> {
    differences(vector).fold(vector.list(list), |items, it| apply(it, vector, list, items))
}

fn apply(difference: Difference, vector: &Vector, list: &str, mut items: Vec<Value>) -> Vec<Value> {
    match (difference, list) {
        (PowerEntryFlag, _) => {
            let entries = items.iter_mut().filter(|item| item["kind"] == "pwre");
            entries.for_each(|entry| entry["hw"] = false.into());
        }
        (CutCycSize, "packets") => {
            items.iter_mut().find(|item| item["kind"] == "ovf").unwrap()["size"] = 3.into();
        }
        (ReadAheadPsb, "flow") => {
            let is_psb = |item: &Value| item["kind"] == "enabled" && item["status_update"] == true;
            let (early, _) =
                items.iter().enumerate().filter(|(_, item)| is_psb(item)).nth(1).unwrap();
            let psb = items.remove(early);
            let place = items
                .iter()
                .position(|item| item["status_update"] == true && item["ip"] == psb["ip"]);
            if let Some(place) = place.filter(|place| !is_psb(&items[*place])) {
                items.insert(place, psb);
            }
        }
        // Its event decoder does give that PSB+.
        (ReadAheadError, "flow") => items = vector.list("events"),
        (ReadAheadOverflow, "events" | "flow") => {
            let psb = json!({"type": "event", "kind": "disabled", "status_update": true});
            let overflow = json!({"type": "event", "kind": "overflow", "status_update": false});
            items = vector.list("events");
            items.splice(1..1, [psb, overflow]);
        }
        (TickAtTarget, "flow") => {
            for index in 1..items.len() {
                if items[index - 1]["kind"] == "tick" {
                    items[index - 1]["ip"] = items[index]["ip"].clone();
                }
            }
        }
        _ => {}
    }
    items
}

/// libipt's offsets and times, changed to what we mean to give.
pub fn times(vector: &Vector, mut times: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    let steps_back = !times.is_sorted_by_key(|(_, time)| *time);
    assert_eq!(steps_back, differences(vector).any(|it| it == TimeHoldsStill), "{}", vector.name);
    for index in 1..times.len() {
        times[index].1 = times[index].1.max(times[index - 1].1);
    }
    times
}

#[test]
fn each_listed_vector_does_differ() {
    let vectors = Vector::all();
    for (case, difference) in TABLE.iter().filter(|_| !vectors.is_empty()) {
        let vector = vectors.iter().find(|vector| vector.case == *case).unwrap();
        let changed =
            |list: &&str| apply(*difference, vector, list, vector.list(list)) != vector.list(list);
        let differs = ["packets", "events", "flow"].iter().any(changed);
        assert_eq!(differs, *difference != TimeHoldsStill, "{case}");
    }
}
