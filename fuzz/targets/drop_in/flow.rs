//! The instruction and block decoders, under an image that changes between their calls.

use std::cell::RefCell;
use std::ffi::{CString, c_int, c_void};
use std::ptr::{null, null_mut};
use std::{fs, slice};

use ptrail::cpu::Mode;
use ptrail::x86;
use ptrail_fuzz::{Choices, Scene, copy};

use crate::api::*;
use crate::{EVENT_PENDING, fill, move_about};

const NO_MAP: c_int = -13;

/// What the callback answers: each section's address and bytes.
type Sections = RefCell<Vec<(u64, Vec<u8>)>>;

fn read(sections: &Sections, ip: u64, buffer: &mut [u8]) -> usize {
    let sections = sections.borrow();
    let mut rests =
        sections.iter().filter_map(|(start, bytes)| bytes.get(ip.checked_sub(*start)? as usize..));
    rests.find(|rest| !rest.is_empty()).map_or(0, |rest| copy(rest, buffer))
}

unsafe extern "C" fn callback(
    buffer: *mut u8,
    size: usize,
    _: *const Asid,
    ip: u64,
    sections: *mut c_void,
) -> c_int {
    match unsafe { read(&*sections.cast(), ip, slice::from_raw_parts_mut(buffer, size)) } {
        0 => NO_MAP,
        count => count as c_int,
    }
}

pub unsafe fn calls(is_blocks: bool, config: &Config, scene: &Scene, choices: &mut Choices) {
    let (common, flow) = if is_blocks { BLOCKS } else { INSTRUCTIONS };
    let sections =
        RefCell::new(scene.code.iter().map(|it| (it.address, it.bytes.to_vec())).collect());
    let (context, uses_files) = ((&raw const sections).cast_mut().cast(), choices.any::<bool>());
    unsafe {
        let (decoder, other) = ((common.alloc)(config), pt_image_alloc(null()));
        let images = [(flow.get_image)(decoder), other];
        let files = uses_files.then(|| Files::new(scene, images[0]));
        for image in images {
            pt_image_set_callback(image, Some(callback), context);
        }
        let mut status = (common.syncs[0])(decoder);
        while choices.remain() {
            match (choices.up_to(15), &files) {
                (0, _) => status = move_about(&common, decoder, scene, choices),
                (1, _) => status = (flow.resync)(decoder),
                (2, _) => _ = (flow.set_image)(decoder, choices.pick(&[null_mut(), other])),
                (3, _) => _ = (flow.time)(decoder, &mut 0, null_mut(), &mut 0),
                (4, _) => {
                    let function = choices.pick(&[flow.asid, flow.event, common.next]);
                    status = fill(function, decoder, choices.up_to(99)).0;
                }
                (5..8, Some(files)) => files.change(images, context, scene, choices),
                (5..8, None) => change_a_byte(&sections, scene, choices),
                _ => {
                    for _ in 0..choices.up_to(63) {
                        if status >= 0 && status & EVENT_PENDING != 0 {
                            status = fill(flow.event, decoder, EVENTS.size).0;
                            continue;
                        }
                        let item;
                        (status, item) = fill(common.next, decoder, common.size);
                        if status >= 0 && !is_blocks && !uses_files {
                            check_fresh(&*item.as_ptr().cast(), &sections);
                        }
                    }
                }
            }
        }
        (common.free)(decoder);
        pt_image_free(other);
    }
}

fn change_a_byte(sections: &Sections, scene: &Scene, choices: &mut Choices) {
    let (address, value) = (scene.address(choices), choices.any());
    for (start, bytes) in sections.borrow_mut().iter_mut() {
        bytes.get_mut(address.wrapping_sub(*start) as usize).into_iter().for_each(|it| *it = value);
    }
}

/// The library promises never to deliver stale code.
fn check_fresh(instruction: &Instruction, sections: &Sections) {
    let (raw, mut now) = (&instruction.raw[..instruction.size.into()], [0; 15]);
    let count = read(sections, instruction.ip, &mut now).min(raw.len());
    assert!(count > 0 && now[..count] == raw[..count], "stale code at {:#x}", instruction.ip);
    let mode = [Mode::Bits16, Mode::Bits32, Mode::Bits64][instruction.mode as usize - 1];
    let length = x86::decode(raw, mode).map(|decoded| decoded.length);
    assert_eq!(length, Ok(instruction.size), "stale flow at {:#x}", instruction.ip);
}

/// A file with all the code of a scene, and a section cache.
struct Files {
    path: CString,
    cache: Handle,
    _file: tempfile::TempPath,
}

impl Files {
    unsafe fn new(scene: &Scene, image: Handle) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        fs::write(&file, scene.code.iter().map(|it| it.bytes).collect::<Vec<_>>().concat())
            .unwrap();
        let path = CString::new(file.as_os_str().as_encoded_bytes()).unwrap();
        let (cache, mut offset) = (unsafe { pt_iscache_alloc(null()) }, 0);
        for code in &scene.code {
            let (size, asid) = (code.bytes.len() as u64, asid(code.scope.cr3));
            unsafe {
                let section = pt_iscache_add_file(cache, path.as_ptr(), offset, size, code.address);
                pt_image_add_cached(image, cache, section, &asid);
            }
            offset += size;
        }
        Self { path, cache, _file: file }
    }

    unsafe fn change(
        &self,
        images: [Handle; 2],
        context: *mut c_void,
        scene: &Scene,
        choices: &mut Choices,
    ) {
        let (image, path, section) =
            (choices.pick(&images), self.path.as_ptr(), choices.up_to(7) as c_int);
        let asid = &asid(scene.code.get(choices.up_to(7)).and_then(|code| code.scope.cr3));
        unsafe {
            match choices.up_to(9) {
                0 => pt_image_add_cached(image, self.cache, section, asid),
                1 => pt_image_copy(image, choices.pick(&images)),
                2 => pt_image_remove_by_filename(image, path, asid),
                3 => pt_image_remove_by_asid(image, asid),
                4 => pt_image_set_callback(
                    image,
                    choices.pick(&[None, Some(callback as _)]),
                    context,
                ),
                5 => ptrail_image_keep_code(image, section & 1),
                6 => {
                    let mut buffer = vec![0; choices.up_to(99)];
                    let (start, size) = (buffer.as_mut_ptr(), buffer.len() as u64);
                    pt_iscache_read(self.cache, start, size, section, scene.address(choices))
                }
                _ => {
                    let (offset, size) = (choices.offset(500), choices.offset(50));
                    pt_image_add_file(image, path, offset, size, asid, scene.address(choices))
                }
            };
        }
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        unsafe { pt_iscache_free(self.cache) }
    }
}

fn asid(cr3: Option<u64>) -> Asid {
    Asid { size: size_of::<Asid>(), cr3: cr3.unwrap_or(u64::MAX), vmcs: u64::MAX }
}
