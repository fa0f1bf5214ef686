//! `farside service-mirror`, with the arguments that Linkerd's chart gives its controller.

use std::ffi::OsString;

use farside_linkerd::flags::{self, Invocation};

use crate::logging::LogArgs;
use crate::output;

pub fn run(arguments: impl Iterator<Item = OsString>) -> anyhow::Result<()> {
    let arguments: Vec<_> = arguments.map(|text| text.to_string_lossy().into_owned()).collect();
    match flags::parse(&arguments)? {
        Invocation::Help => output::print(flags::USAGE.trim_end()),
        Invocation::Version => output::print(farside_runtime::VERSION),
        Invocation::Run(flags) => {
            LogArgs::new(flags.log_level, flags.log_json).start(true);
            farside_controller::service_mirror::run(*flags)
        }
    }
}
