//! Connections that are really torn, at each COMMIT of a call in turn.

use super::{Attempt, Lane, Ticket, World};
use crate::halt::{Checked, Halt};
use crate::proxy::{Loss, Proxy, Tear};

impl World<'_> {
    /// From now on the other process reaches Postgres through the proxy.
    pub fn insert_proxy(&mut self) -> Checked {
        if self.bench.proxy.is_none() {
            self.bench.proxy = Some(Proxy::start(&self.schema()?.server)?);
        }
        self.configure(|settings| settings.proxied = true);
        Ok(())
    }

    fn proxy(&self) -> &Proxy {
        self.bench.proxy.as_ref().expect("the scenario inserted the proxy")
    }

    /// Runs `trial` untorn, which counts the COMMITs, and then twice for each: without the COMMIT,
    /// and without its reply. Every trial starts over, so that the count holds.
    pub fn each_tear(
        &mut self,
        mut trial: impl FnMut(&mut Self, Option<Tear>) -> Checked,
    ) -> Checked {
        self.insert_proxy()?;
        self.start_over()?;
        trial(self, None).map_err(Halt::in_control)?;
        let Some(commits @ 1..) = self.openings else {
            return Err(Halt::error("the proxy saw no COMMIT to tear"));
        };
        for commit in 1..=commits {
            for loss in [Loss::Commit, Loss::Reply] {
                self.start_over()?;
                trial(self, Some(Tear { commit, loss }))?;
            }
        }
        Ok(())
    }

    /// Makes a call through the proxy. Torn, it may end in any way; untorn, it has to run.
    pub fn call_torn(&mut self, tear: Option<Tear>, attempt: Attempt) -> Checked {
        self.ready(&[Lane::OTHER])?;
        self.proxy().arm(tear);
        if let Some(Tear { commit, loss }) = tear {
            let what = if loss == Loss::Reply { "the reply to " } else { "" };
            self.log("proxy", format!("will drop {what}COMMIT {commit}, and the connection"));
        }
        let outcome = self.perform(attempt.on(Lane::OTHER));
        let ran =
            outcome.and_then(|it| it.check("untorn, the call runs", tear.is_some() || it.ran()));
        let commits = self.proxy().disarm();
        ran?;
        match tear {
            None => self.openings = Some(commits),
            Some(Tear { commit, .. }) if commits < commit => {
                return Err(Halt::error(format!(
                    "COMMIT {commit} never came, so nothing was torn"
                )));
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Ends the other process's connections while this call of its own is held, then lets it go.
    pub fn sever_during(&mut self, held: Ticket) -> Checked {
        self.log("proxy", "ends every connection");
        if self.proxy().sever() == 0 {
            return Err(Halt::error("the driver had no connection to end"));
        }
        self.finish(held).map(drop)
    }
}
