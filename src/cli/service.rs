//! Runs `serve` under the service manager of Windows.

use std::ffi::OsString;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use tracing::error;
use tracing::level_filters::LevelFilter;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use windows_service::service::{
    ServiceControl, ServiceControlAccept, ServiceExitCode, ServiceState, ServiceStatus, ServiceType,
};
use windows_service::service_control_handler::{
    self, ServiceControlHandlerResult, ServiceStatusHandle,
};
use windows_service::{define_windows_service, service_dispatcher};

use super::{logging, runtime, serve};
use crate::os::{SERVICE_RELOAD, SERVICE_STOP};

/// The manager ignores it for a process that holds one service.
const NAME: &str = "dvgate";
const DAYS_OF_LOG: usize = 14;
/// How long the manager is told to wait for a drain: the default `drain_timeout`, and some more.
const DRAIN: Duration = Duration::from_secs(150);

static ARGS: OnceLock<serve::Args> = OnceLock::new();
static STATUS: OnceLock<ServiceStatusHandle> = OnceLock::new();

define_windows_service!(entry, main);

/// Returns once the service has stopped, or with `false` if the manager did not start this process.
pub fn run(args: &serve::Args) -> bool {
    ARGS.get_or_init(|| args.clone());
    service_dispatcher::start(NAME, entry).is_ok()
}

fn main(_: Vec<OsString>) {
    let (Some(args), Ok(status)) = (ARGS.get(), service_control_handler::register(NAME, obey))
    else {
        return;
    };
    STATUS.get_or_init(|| status);
    report(ServiceState::Running, ServiceExitCode::NO_ERROR);
    let served = log_beside(&args.config)
        .and_then(|()| runtime::run(async || serve::run(args.clone()).await));
    let exit = served.map_or_else(
        |cause| {
            error!("{cause:#}");
            ServiceExitCode::ServiceSpecific(1)
        },
        |_| ServiceExitCode::NO_ERROR,
    );
    report(ServiceState::Stopped, exit);
}

/// A service has no stderr.
fn log_beside(config: &Path) -> anyhow::Result<()> {
    let files = RollingFileAppender::builder()
        .rotation(Rotation::DAILY)
        .max_log_files(DAYS_OF_LOG)
        .filename_suffix("log")
        .build(std::path::absolute(config)?.with_file_name("logs"))?;
    logging::init(LevelFilter::INFO, logging::json(files));
    Ok(())
}

fn obey(control: ServiceControl) -> ServiceControlHandlerResult {
    match control {
        ServiceControl::Stop | ServiceControl::Preshutdown => {
            report(ServiceState::StopPending, ServiceExitCode::NO_ERROR);
            SERVICE_STOP.notify_one();
        }
        ServiceControl::ParamChange => SERVICE_RELOAD.notify_one(),
        ServiceControl::Interrogate => {}
        _ => return ServiceControlHandlerResult::NotImplemented,
    }
    ServiceControlHandlerResult::NoError
}

fn report(state: ServiceState, exit_code: ServiceExitCode) {
    use ServiceControlAccept as Accept;
    let status = ServiceStatus {
        service_type: ServiceType::OWN_PROCESS,
        current_state: state,
        controls_accepted: match state {
            ServiceState::Running => Accept::STOP | Accept::PRESHUTDOWN | Accept::PARAM_CHANGE,
            _ => Accept::empty(),
        },
        exit_code,
        checkpoint: 0,
        wait_hint: match state {
            ServiceState::StopPending => DRAIN,
            _ => Duration::ZERO,
        },
        process_id: None,
    };
    if let Some(Err(error)) = STATUS.get().map(|it| it.set_service_status(status)) {
        error!(%error, "cannot tell the service manager of a change");
    }
}
