//! The faults of UCX that this crate repairs, and whether each repair is in use.
//!
//! ```
//! for workaround in ucx::workarounds::all() {
//!     println!("{}: {}", workaround.name(), workaround.state());
//! }
//! ```
//!
//! `RUST_UCX_WORKAROUNDS_OFF` takes names with commas between, or `all`, and turns those off for the
//! process. That brings their faults back, some of which are crashes.

// Read `register.rs` first: it lists every workaround, and its constants lead to the code. Each
// takes the mildest remedy that works. `settings.rs` has those that only change a default, and
// `interpose/` those that redirect UCX's calls. Each other file or folder repairs one fault. Most
// of the checks are elsewhere, beside the calls that they protect.
mod atomic_abort;
mod full_queue;
pub(crate) mod interpose;
pub(crate) mod listener_close;
pub(crate) mod register;
pub(crate) mod request_pool;
pub(crate) mod segment_sizes;
pub(crate) mod settings;
pub(crate) mod shm_fifo;
pub(crate) mod shm_reach;

use std::ffi::CString;
use std::sync::{LazyLock, Once, OnceLock};
use std::{env, fmt};

use crate::error::{Error, ErrorKind, Result};
use crate::process::library::Version;
use crate::process::{self, log};

const OFF_VARIABLE: &str = "RUST_UCX_WORKAROUNDS_OFF";

/// The newest UCX 1.x on which the workarounds that use its private structs have been tested.
const NEWEST_TESTED: u32 = 23;

static TURNED_OFF: LazyLock<Vec<String>> = LazyLock::new(|| {
    let list = env::var_os(OFF_VARIABLE).unwrap_or_default();
    let names = list.to_string_lossy().replace('-', "_").to_lowercase();
    names.split([',', ' ']).filter(|name| !name.is_empty()).map(str::to_owned).collect()
});

/// Every workaround, whichever UCX is loaded.
pub fn all() -> &'static [&'static Workaround] {
    register::ALL
}

/// One fault of UCX, and this crate's repair of it.
#[derive(Debug)]
pub struct Workaround {
    name: &'static str,
    remedy: Remedy,
    /// The first UCX 1.x that it applies to, and the last if later ones are mended.
    first: u32,
    last: Option<u32>,
    function: &'static str,
    fault: &'static str,
    cure: &'static str,
    state: OnceLock<State>,
}

/// How a workaround acts, from the mildest way on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Remedy {
    /// It changes the default of one of UCX's settings.
    Setting,
    /// It checks, waits or calls UCX in another way.
    Check,
    /// It stands between UCX and a function of another library, mostly libc. The program's own calls
    /// pass unchanged.
    Redirection,
    /// It relies on UCX's private structs, and so is used only on releases that were tested.
    PrivateState,
}

/// Whether a workaround is in use in this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It is, wherever its fault could occur.
    On,
    /// It does not apply to the loaded UCX.
    NotNeeded,
    /// The loaded UCX may have the fault, but its private structs are not known.
    Untested,
    /// `RUST_UCX_WORKAROUNDS_OFF` names it.
    TurnedOff,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            State::On => "on",
            State::NotNeeded => "not needed",
            State::Untested => "off, as this UCX is untested",
            State::TurnedOff => "turned off",
        })
    }
}

impl Workaround {
    /// Its name, for `RUST_UCX_WORKAROUNDS_OFF`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// How it acts.
    pub fn remedy(&self) -> Remedy {
        self.remedy
    }

    /// The function of UCX that is at fault.
    pub fn function(&self) -> &'static str {
        self.function
    }

    /// What UCX does without it.
    pub fn fault(&self) -> &'static str {
        self.fault
    }

    /// What it does about that.
    pub fn cure(&self) -> &'static str {
        self.cure
    }

    /// Whether it is in use in this process.
    #[inline]
    pub fn state(&self) -> State {
        *self.state.get_or_init(|| {
            let is_named = TURNED_OFF.iter().any(|name| name == self.name || name == "all");
            if is_named { State::TurnedOff } else { self.state_on(Version::loaded()) }
        })
    }

    /// Its state on that UCX, unless it is turned off.
    pub fn state_on(&self, version: Version) -> State {
        let minor = if version.major() == 1 { version.minor() } else { u32::MAX };
        if minor < self.first || self.last.is_some_and(|last| minor > last) {
            State::NotNeeded
        } else if self.remedy == Remedy::PrivateState && minor > NEWEST_TESTED {
            State::Untested
        } else {
            State::On
        }
    }

    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.state() == State::On
    }
}

/// Readies the process for UCX. Call it before anything that creates UCX objects.
pub(crate) fn initialize() -> Result<()> {
    process::initialize()?;
    check_names()?;
    interpose::silence::check_setting()?;
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        warn_of_untested();
        interpose::install();
        atomic_abort::install();
        interpose::owed_answer::install();
        shm_reach::install();
        full_queue::install();
    });
    Ok(())
}

fn check_names() -> Result<()> {
    let names = Vec::from_iter(all().iter().map(|workaround| workaround.name));
    let Some(unknown) = TURNED_OFF.iter().find(|it| *it != "all" && !names.contains(&&***it))
    else {
        return Ok(());
    };
    let message =
        format!("{OFF_VARIABLE} names {unknown:?}; choose from: all, {}", names.join(", "));
    Err(Error::new(ErrorKind::Config, message))
}

fn warn_of_untested() {
    let untested = all().iter().filter(|workaround| workaround.state() == State::Untested);
    let names = Vec::from_iter(untested.map(|workaround| workaround.name)).join(", ");
    if !names.is_empty() {
        let version = Version::loaded();
        let text = format!(
            "UCX {version} is newer than this crate knows, so these repairs are off: {names}"
        );
        log::warn(&CString::new(text).unwrap_or_default());
    }
}
