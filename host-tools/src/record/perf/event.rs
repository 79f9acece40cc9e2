//! The system calls on one perf event.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};
use ptrail::collect::Target;

pub struct Event(OwnedFd);

impl Event {
    /// A CPU's event counts only while the control group with the folder `cgroup` runs.
    pub fn open(
        mut attributes: perf_event_attr,
        target: Target,
        cgroup: Option<&File>,
    ) -> io::Result<Self> {
        let (whom, cpu, flags) = match (target, cgroup) {
            (Target::Thread(id), _) => (id.cast_signed(), -1, 0),
            (Target::Cpu(cpu), None) => (-1, cpu.cast_signed(), 0),
            (Target::Cpu(cpu), Some(it)) => {
                (it.as_raw_fd(), cpu.cast_signed(), PERF_FLAG_PID_CGROUP)
            }
        };
        let flags = (flags | PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: the attributes state their own size, and hold no pointer.
        let fd = Errno::result(unsafe { perf_event_open(&mut attributes, whom, cpu, -1, flags) })?;
        // SAFETY: the descriptor is new.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: it takes no pointer.
        Ok(Errno::result(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)?)
    }

    /// Once this returns, the hardware has written all its trace and the driver has told of it.
    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: it takes no pointer.
        Ok(Errno::result(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)?)
    }

    pub fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        // SAFETY: the kernel only reads the string, up to its NUL.
        let result = unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) };
        Ok(Errno::result(result).map(drop)?)
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
