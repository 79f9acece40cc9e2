//! `struct pt_query_decoder`: the event decoder, with branches handed out on request.

use alloc::boxed::Box;
use core::ffi::c_int;
use core::mem::offset_of;

use crate::abi::{
    Config, END_OF_TRACE, EVENT_PENDING, Error, Event, EventType, IP_SUPPRESSED, Result,
};
use crate::boundary::{Out, Room, answer, boxed, given, report, report_time};
use crate::events::Events;
use crate::sync::Seek;

pub struct Query {
    events: Events,
    /// The low `count` bits are outcomes still to be asked for, the oldest highest.
    outcomes: u64,
    count: u32,
    time: Option<u64>,
    ratio: Option<u32>,
}

impl Query {
    fn new(config: &Config) -> Option<Box<Self>> {
        boxed(|| Self {
            events: Events::unsynchronised(config),
            outcomes: 0,
            count: 0,
            time: None,
            ratio: None,
        })
    }

    const fn config(&self) -> &Config {
        self.events.config()
    }

    fn offset(&self) -> Result<u64> {
        self.events.offset()
    }

    fn sync_offset(&self) -> Result<u64> {
        self.events.sync_offset()
    }

    fn sync(&mut self, seek: Seek, ip: Out<u64>) -> Result {
        (self.count, self.time, self.ratio) = (0, None, None);
        self.events.sync(seek)?;
        let first = self.events.peek()?;
        if first.kind != EventType::Enabled {
            return Ok(self.status() | IP_SUPPRESSED);
        }
        ip.map(|ip| ip.write(first.variant[0]));
        Ok(self.status())
    }

    #[inline(always)]
    fn status(&self) -> c_int {
        if self.count > 0 {
            return 0;
        }
        match self.events.peek().map(|event| event.kind) {
            Ok(EventType::Tnt | EventType::Tip) => 0,
            Err(Error::END) => END_OF_TRACE,
            _ => EVENT_PENDING,
        }
    }

    /// The variant of the next event, which has to be of this kind.
    #[inline(always)]
    fn take(&mut self, kind: EventType) -> Result<[u64; 2]> {
        let event =
            Some(self.events.peek()?).filter(|it| it.kind == kind).ok_or(Error::BAD_QUERY)?;
        let [first, second, ..] = event.variant;
        self.time = event.time();
        self.events.advance();
        Ok([first, second])
    }

    #[inline(always)]
    fn take_outcomes(&mut self) -> Result<()> {
        let [outcomes, count] = self.take(EventType::Tnt)?;
        (self.outcomes, self.count) =
            (self.outcomes << count | outcomes, self.count + count as u32);
        if self.count > u64::BITS {
            self.count = 0;
            return Err(Error::OVERFLOW);
        }
        Ok(())
    }
}

object_functions!(Query: pt_qry_alloc_decoder, pt_qry_free_decoder, pt_qry_get_config,
    pt_qry_get_offset, pt_qry_get_sync_offset);
sync_functions!(&mut Query: pt_qry_sync_forward, pt_qry_sync_backward, pt_qry_sync_set, ip);

#[unsafe(no_mangle)]
extern "C" fn pt_qry_cond_branch(query: Option<&mut Query>, taken: Out<c_int>) -> c_int {
    answer(|| {
        let (query, taken) = (given(query)?, given(taken)?);
        if query.count == 0 {
            query.take_outcomes()?;
        }
        query.count -= 1;
        taken.write((query.outcomes >> query.count & 1) as c_int);
        Ok(query.status())
    })
}

#[unsafe(no_mangle)]
extern "C" fn pt_qry_indirect_branch(query: Option<&mut Query>, ip: Out<u64>) -> c_int {
    answer(|| {
        let (query, ip) = (given(query)?, given(ip)?);
        // A deferred TIP comes after the outcomes of later branches.
        if query.events.peek()?.kind == EventType::Tnt {
            query.take_outcomes()?;
        }
        ip.write(query.take(EventType::Tip)?[0]);
        Ok(query.status())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pt_qry_event(it: Option<&mut Query>, out: *mut Event, size: usize) -> c_int {
    answer(|| {
        let (query, room) = (given(it)?, unsafe { Room::new(out, size) }?);
        if size < offset_of!(Event, variant) {
            return Err(Error::INVALID);
        } else if query.status() == 0 {
            return Err(Error::BAD_QUERY);
        }
        let event = query.events.peek()?;
        room.put(event);
        if event.kind == EventType::Cbr {
            query.ratio = Some(event.variant[0] as u32);
        }
        query.take(event.kind)?;
        Ok(query.status())
    })
}

#[unsafe(no_mangle)]
extern "C" fn pt_qry_time(
    query: Option<&Query>,
    time: Out<u64>,
    lost_mtc: Out<u32>,
    lost_cyc: Out<u32>,
) -> c_int {
    answer(|| report_time(given(query)?.time, time, [lost_mtc, lost_cyc]))
}

#[unsafe(no_mangle)]
extern "C" fn pt_qry_core_bus_ratio(query: Option<&Query>, ratio: Out<u32>) -> c_int {
    report(query, ratio, |query| query.ratio.ok_or(Error::NO_RATIO))
}
