//! The options that choose a kernel and shape its guest.

use std::path::PathBuf;

use rockfall_lab::{
    Accel, Cache, GuestOptions, Kernel, KernelSpec, LabError, LabProgress, parse_memory,
};

use crate::cli::Failure;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Lab")]
pub(in crate::cli) struct LabArgs {
    /// debian-latest, a series such as debian-6.1 (the default), a build such as debian-6.12.113,
    /// host, .deb or .rpm files or a folder of them, a build tree, or a bzImage
    #[arg(long = "kernel", value_name = "KERNEL")]
    pub(in crate::cli) kernels: Vec<KernelSpec>,
    /// The kernel's modules, as `make modules_install` leaves them
    #[arg(long, value_name = "DIR")]
    pub(in crate::cli) modules: Option<PathBuf>,
    /// More arguments for the kernel
    #[arg(long, value_name = "ARGS")]
    pub(in crate::cli) append: Option<String>,
    /// The guest's CPUs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=255))]
    pub(in crate::cli) cpus: Option<u32>,
    /// The guest's memory, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub(in crate::cli) memory: Option<u32>,
    /// How to run the guest's CPU: auto (the default), kvm or tcg
    #[arg(long, value_name = "HOW")]
    pub(in crate::cli) accel: Option<Accel>,
    /// Let gdb attach to the guest's kernel
    #[arg(long)]
    pub(in crate::cli) gdb: bool,
}

impl LabArgs {
    /// The kernels that were named, or else the default.
    pub(in crate::cli) fn kernel_specs(&self) -> Vec<KernelSpec> {
        match self.kernels.is_empty() {
            true => vec![KernelSpec::default()],
            false => self.kernels.clone(),
        }
    }

    pub(in crate::cli) fn obtain(
        &self,
        spec: &KernelSpec,
        progress: &mut dyn FnMut(LabProgress),
    ) -> Result<Kernel, LabError> {
        Kernel::obtain(spec, self.modules.as_deref(), &Cache::user()?, progress)
    }

    /// Overrides each option for which the user gave a flag. `--append` adds to its option.
    pub(in crate::cli) fn apply(&self, options: &mut GuestOptions) {
        if let Some(append) = &self.append {
            options.append += &format!(" {append}");
        }
        options.cpus = self.cpus.unwrap_or(options.cpus);
        options.memory_mib = self.memory.unwrap_or(options.memory_mib);
        options.accel = self.accel.unwrap_or(options.accel);
        options.gdb |= self.gdb;
    }
}

impl From<LabError> for Failure {
    fn from(error: LabError) -> Self {
        match error {
            LabError::BadInput(_) => Self::bad_input(error),
            _ => Self::cannot_run(error),
        }
    }
}
