//! Random sequences of operations give the same results on the collector and on a simple model.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;

use fastrand::Rng;
use ptrail::collect::{Backend, Collector, Plan, Refusal, Settings, Target};
use ptrail::cpu::WallClock;

use crate::fake::Fake;

const ROOM: usize = 5;

type Outcome = Result<(), Refusal<&'static str>>;

#[derive(Clone, Default)]
struct Model {
    /// The settings of each buffer, and whether it is tracing.
    buffers: HashMap<Target, (Settings, bool)>,
    counted: HashSet<Target>,
    plan: Option<Plan>,
    is_running: bool,
}

impl Model {
    fn is_per_cpu(&self) -> bool {
        self.plan.is_some_and(|plan| plan.per_cpu)
    }

    fn check(world: &Fake, settings: &Settings) -> Outcome {
        match *settings {
            _ if world.threads.is_empty() => Err(Refusal::NoProcess),
            _ if world.is_absent => Err(Refusal::Backend("no PT here")),
            Settings { size: Some(size @ (0 | 2048 | 5000)), .. } => Err(Refusal::Size(size)),
            Settings { psb_period: Some(n @ (2 | 4..)), .. } => Err(Refusal::PsbPeriod(n)),
            _ => Ok(()),
        }
    }

    /// Works on a copy, which takes its place only if all went well.
    fn add(&mut self, world: &Fake, targets: &[Target], plan: Plan, counts: bool) -> Outcome {
        let mut next = self.clone();
        for &target in targets {
            if let Target::Thread(id) = target
                && !world.threads.contains(&id)
            {
                return Err(Refusal::NoSuchThread(id));
            }
            if next.buffers.insert(target, (plan.settings, self.is_running)).is_some() {
                return Err(Refusal::Traced(target));
            }
            next.counted.extend(counts.then_some(target));
            let total = next.counted.len() as u128 * u128::from(plan.settings.size.unwrap_or(0));
            if let Some(limit) = plan.limit.filter(|&limit| total > limit.into()) {
                return Err(Refusal::Limit(limit));
            }
            if next.buffers.len() > ROOM {
                return Err(Refusal::Full);
            }
        }
        for &target in targets {
            if world.refuses_open == Some(target) {
                return Err(Refusal::Backend("no permission"));
            }
            if world.refuses_resume == Some(target) && self.is_running {
                return Err(Refusal::Backend("busy"));
            }
        }
        *self = next;
        Ok(())
    }

    fn start_threads(&mut self, world: &Fake, ids: &[u32], settings: Settings) -> Outcome {
        Self::check(world, &settings)?;
        if self.is_per_cpu() {
            return Err(Refusal::PerCpu);
        }
        let targets: Vec<_> = ids.iter().copied().map(Target::Thread).collect();
        self.add(world, &targets, Plan { settings, ..Plan::default() }, false)
    }

    fn start_process(&mut self, world: &Fake, mut plan: Plan) -> Outcome {
        Self::check(world, &plan.settings)?;
        plan.settings.tsc |= plan.per_cpu;
        let mut targets: Vec<_> = match plan.per_cpu {
            _ if self.plan.is_some() => return Err(Refusal::ProcessTraced),
            true if !self.buffers.is_empty() => return Err(Refusal::ThreadsTraced),
            true if world.clock.is_none() => return Err(Refusal::NoWallClock),
            true => (0..world.cpus).map(Target::Cpu).collect(),
            false => world.threads.iter().copied().map(Target::Thread).collect(),
        };
        targets.retain(|target| !self.buffers.contains_key(target));
        self.add(world, &targets, plan, true).map(|()| self.plan = Some(plan))
    }

    fn remove(&mut self, id: u32) -> Outcome {
        let target = Target::Thread(id);
        self.counted.remove(&target);
        self.buffers.remove(&target).map(drop).ok_or(Refusal::NotTraced(target))
    }

    fn resume(&mut self, world: &Fake, target: Target) -> Outcome {
        if world.refuses_resume == Some(target) {
            return Err(Refusal::Backend("busy"));
        }
        self.buffers.get_mut(&target).unwrap().1 = true;
        Ok(())
    }
}

fn any_settings(random: &mut Rng) -> Settings {
    let sizes = [0, 2048, 5000, 1 << 63, 8192, 8192, 4096, 4096, 4096, 4096, 4096, 4096];
    Settings {
        size: random.choice(sizes).filter(|_| random.u8(..8) > 0),
        tsc: random.bool(),
        psb_period: random.choice([0, 1, 2, 3, 16, 255]).filter(|_| random.u8(..4) == 0),
        cgroup: random.bool(),
    }
}

fn any_target(random: &mut Rng) -> Target {
    if random.bool() { Target::Thread(random.u32(1..9)) } else { Target::Cpu(random.u32(..4)) }
}

/// Does one thing to both, and gives what each answered.
fn act(real: &mut Collector<Fake, ROOM>, model: &mut Model, random: &mut Rng) -> [Outcome; 2] {
    let ids: Vec<_> = (0..random.u8(..4)).map(|_| random.u32(1..9)).collect();
    let (id, settings) = (random.u32(1..9), any_settings(random));
    match random.u8(..10) {
        0 => [
            model.start_threads(real.backend(), &ids, settings),
            real.start_threads(ids, &settings),
        ],
        1 | 2 => {
            let limit = random.choice([None, Some(8192), Some(16384), Some(u64::MAX)]).unwrap();
            let plan = Plan { settings, per_cpu: random.bool(), limit };
            [model.start_process(real.backend(), plan), real.start_process(plan)]
        }
        3 if model.is_per_cpu() => [Err(Refusal::PerCpu), real.stop_threads(ids)],
        3 => {
            let each: Vec<_> = ids.iter().map(|&id| model.remove(id)).collect();
            [each.into_iter().collect(), real.stop_threads(ids)]
        }
        4 => {
            *model = Model { is_running: model.is_running, ..Model::default() };
            real.clear();
            [Ok(()); 2]
        }
        5 | 6 if real.backend().threads.contains(&id) => {
            real.backend_mut().threads.retain(|&other| other != id);
            let _perhaps_untraced = model.remove(id);
            real.thread_destroyed(id);
            [Ok(()); 2]
        }
        5 | 6 => {
            real.backend_mut().threads.push(id);
            let plan = model.plan.filter(|plan| !plan.per_cpu);
            let add = |plan| model.add(real.backend(), &[Target::Thread(id)], plan, true);
            [plan.map_or(Ok(()), add), real.thread_created(id)]
        }
        7 if model.is_running => {
            model.is_running = false;
            model.buffers.values_mut().for_each(|buffer| buffer.1 = false);
            real.process_stopped();
            [Ok(()); 2]
        }
        7 => {
            model.is_running = true;
            let targets: Vec<_> = model.buffers.keys().copied().collect();
            let each: Vec<_> = targets.iter().map(|&it| model.resume(real.backend(), it)).collect();
            [each.into_iter().collect(), real.process_will_resume()]
        }
        _ => {
            let target = any_target(random);
            let expected = match model.buffers.get_mut(&target).map(|buffer| buffer.1 = false) {
                None => Err(Refusal::NotTraced(target)),
                Some(()) if model.is_running => model.resume(real.backend(), target),
                Some(()) => Ok(()),
            };
            [expected, real.inspect(target, |fake| fake.trace(target).map(drop))]
        }
    }
}

#[test]
fn random_operations_agree_with_the_model() {
    let mut refusals = HashSet::new();
    for seed in 0..2000 {
        let random = &mut Rng::with_seed(seed);
        let mut real = Collector::new(Fake {
            threads: (1..random.u32(1..6)).collect(),
            cpus: random.u32(1..7),
            clock: (random.u8(..8) > 0).then_some(WallClock::TICKS),
            ..Fake::default()
        });
        let mut model = Model::default();
        for step in 0..100 {
            let world = real.backend_mut();
            world.is_absent = random.u8(..30) == 0;
            world.refuses_open = random.bool().then(|| any_target(random));
            world.refuses_resume = random.bool().then(|| any_target(random));

            let [expected, outcome] = act(&mut real, &mut model, random);
            assert_eq!(outcome, expected, "seed {seed}, step {step}");
            assert_eq!(real.backend().open, model.buffers, "seed {seed}, step {step}");
            assert_eq!(real.is_per_cpu(), model.plan.as_ref().is_some_and(|plan| plan.per_cpu));
            let targets: HashSet<_> = real.targets().collect();
            assert_eq!(targets, model.buffers.keys().copied().collect());
            refusals.extend(outcome.err().as_ref().map(discriminant));
        }
        assert!(real.into_backend().open.is_empty());
    }
    assert_eq!(refusals.len(), 13, "every kind of refusal has come up");
}
