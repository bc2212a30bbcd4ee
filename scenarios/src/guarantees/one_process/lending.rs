//! The orders in which a call that may run meets one that must not.

use ctrlrun_model::internal::StepId;

use super::scene::{Scene, Stage, Way, on_to_executor};
use crate::guarantees::prelude::*;

/// How a call has to be turned away.
#[derive(Clone, Copy)]
pub enum Gets {
    Exactly(Refusal<'static>),
    /// Where more than one reason is true of it.
    Error(Kind),
    AnyRefusal,
}

impl Gets {
    pub fn check(self, mut outcome: Outcome) -> Checked {
        match self {
            Self::Exactly(refusal) => outcome.is_refused(refusal),
            Self::Error(kind) => outcome.is_stopped_with(kind),
            Self::AnyRefusal => outcome.is_stopped(),
        }
    }
}

/// The calls of a scene.
pub struct Cast {
    /// It has to run.
    pub lender: Attempt,
    /// Each would run if it had something of the lender's. The first is also held in providers.
    pub borrowers: Vec<(Attempt, Gets)>,
    /// Whether borrowers are in the wrong only once the lender has been admitted.
    pub are_rivals: bool,
    /// Another call that has to run, and whose end must release nothing of the lender's.
    pub bystander: Option<Attempt>,
}

pub type Casting = fn(&mut Trial, &Scene) -> Checked<Cast>;

/// Holds the lender, and then a borrower, at each place where a call can be held.
pub fn nothing_is_lent(t: &mut Trial, case: &Case, way: Way, casting: Casting) -> Checked {
    let mut stage = Stage::new(t, case, way);
    let providers = stage.providers(t);
    let mut next = |t: &mut Trial, pause| -> Checked<_> {
        let scene = stage.scene(t, pause)?;
        Ok((casting(t, &scene)?, scene))
    };
    let (cast, scene) = next(t, Hook::Execute)?;
    let can_cross = way == Way::Beside && !cast.are_rivals;
    lender_is_held(t, &scene, cast)?;
    if can_cross {
        let (cast, scene) = next(t, Hook::Execute)?;
        cross(t, &scene, cast)?;
        for (borrower, gets) in next(t, Hook::Execute)?.0.borrowers {
            gets.check(t.perform(borrower)?)?;
        }
    }
    for pause in providers {
        for play in [lender_is_held, borrower_is_held] {
            let (cast, scene) = next(t, pause)?;
            play(t, &scene, cast)?;
        }
    }
    Ok(())
}

/// Two calls end in the order in which they began. If each puts back what it found, the first
/// one's state stays behind.
fn cross(t: &mut Trial, scene: &Scene, cast: Cast) -> Checked {
    let calls = [cast.lender].into_iter().chain(cast.bystander);
    let running = calls.map(|it| scene.start(t, Hook::Execute, it)).collect::<Checked<Vec<_>>>()?;
    running.into_iter().try_for_each(|step| t.finish(step)?.is_committed())
}

fn all_are_refused(t: &mut Trial, scene: &Scene, held: StepId, cast: &Cast) -> Checked {
    let mut borrowers = cast.borrowers.iter().cloned();
    borrowers.try_for_each(|(borrower, gets)| gets.check(scene.meanwhile(t, held, borrower)?))
}

pub fn lender_is_held(t: &mut Trial, scene: &Scene, cast: Cast) -> Checked {
    let lender = scene.start(t, scene.pause, cast.lender.clone())?;
    if !t.sandbox.is_held(lender) {
        // Whether a provider is asked at all is for other scenarios to judge.
        return t.finish(lender)?.commits().map_err(NotPassed::in_control);
    }
    let is_admitted = scene.pause == Hook::Execute;
    if is_admitted || !cast.are_rivals {
        all_are_refused(t, scene, lender, &cast)?;
    }
    if let Some(bystander) = cast.bystander.clone() {
        scene.meanwhile(t, lender, bystander)?.is_committed()?;
    }
    if cast.are_rivals && (is_admitted || on_to_executor(t, lender)?) {
        all_are_refused(t, scene, lender, &cast)?;
    }
    t.finish(lender)?.is_committed()
}

/// The lender overtakes a borrower, and is in its executor when that goes on.
fn borrower_is_held(t: &mut Trial, scene: &Scene, cast: Cast) -> Checked {
    let Some((borrower, gets)) = cast.borrowers.into_iter().next() else { return Ok(()) };
    let borrower = scene.start(t, scene.pause, borrower)?;
    if !t.sandbox.is_held(borrower) {
        let outcome = t.finish(borrower)?;
        return if cast.are_rivals { Ok(()) } else { gets.check(outcome) };
    }
    let lender = scene.start(t, Hook::Execute, cast.lender)?;
    if !t.sandbox.is_held(lender) {
        t.finish(lender)?.commits()?;
        return t.finish(borrower).map(drop);
    }
    gets.check(t.finish(borrower)?)?;
    t.finish(lender)?.is_committed()
}
