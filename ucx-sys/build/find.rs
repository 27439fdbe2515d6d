//! Finds UCX: `UCX_DIR`, then the vendored build, then pkg-config.

use std::env;
use std::path::{Path, PathBuf};

/// The libraries to link, dependents first.
pub const LIBRARIES: [&str; 4] = ["ucp", "uct", "ucs", "ucm"];

/// Where a UCX is.
pub struct Installation {
    pub include: PathBuf,
    pub lib: PathBuf,
    pub vendored: bool,
}

/// `Ok(None)` means that there is no UCX; an error, that the one asked for is unusable.
pub fn find() -> Result<Option<Installation>, String> {
    println!("cargo::rerun-if-env-changed=UCX_DIR");
    if env::var_os("DOCS_RS").is_some() {
        return Ok(None);
    }
    if let Some(prefix) = env::var_os("UCX_DIR") {
        return under_prefix(Path::new(&prefix)).map(Some);
    }
    Ok(vendored().or_else(by_pkg_config))
}

fn under_prefix(prefix: &Path) -> Result<Installation, String> {
    let multiarch =
        format!("lib/{}-linux-gnu", env::var("CARGO_CFG_TARGET_ARCH").unwrap_or_default());
    let include = prefix.join("include");
    ["lib", "lib64", &multiarch]
        .map(|dir| prefix.join(dir))
        .into_iter()
        .find(|lib| lib.join("libucp.so").exists())
        .filter(|_| prefix.is_absolute() && include.join("ucp/api/ucp.h").exists())
        .map(|lib| Installation { include, lib, vendored: false })
        .ok_or_else(|| {
            format!(
                "UCX_DIR is {prefix:?}, but it must be the absolute path of a UCX installation, \
                 with include/ucp/api/ucp.h and lib/libucp.so under it"
            )
        })
}

fn vendored() -> Option<Installation> {
    Some(Installation {
        include: env::var_os("DEP_UCX_RS_INCLUDE")?.into(),
        lib: env::var_os("DEP_UCX_RS_LIB")?.into(),
        vendored: true,
    })
}

fn by_pkg_config() -> Option<Installation> {
    // The probe is for its rebuild triggers; it hides system directories, so ask for those.
    pkg_config::Config::new().cargo_metadata(false).probe("ucx").ok()?;
    Some(Installation {
        include: pkg_config::get_variable("ucx", "includedir").ok()?.into(),
        lib: pkg_config::get_variable("ucx", "libdir").ok()?.into(),
        vendored: false,
    })
}
