//! Turns a caller's request into a call on a pool.

use axum::response::{IntoResponse, Response};
use http::Request;
use http_body::Body as _;
use hyper::body::Incoming;

use super::Front;
use super::call::address::Address;
use super::call::intake::Intake;
use super::call::options::{Options, steering};
use super::call::policy;
use super::call::policy::Demand;
use super::callers::caller::Caller;
use super::jobs_api::{JobOptions, Submission};
use super::routes::Route;
use crate::config::PoolKind;
use crate::dataverse::Links;
use crate::jobs::Split;
use crate::pool::{Call, Failure, Patience, Repeat};
use crate::wire::{Payload, Problem, Target, headers};

impl Front {
    pub(super) async fn forward(
        &self,
        route: &Route,
        caller: &Caller,
        address: &Address<'_>,
        request: Request<Incoming>,
    ) -> Result<Response, Problem> {
        let (options, mut job) = {
            let steering = steering(request.headers());
            (
                Options::read(&steering, &caller.config)?,
                JobOptions::read(&steering, &route.config)?,
            )
        };
        let split = job.as_mut().and_then(|job| job.split.as_mut());
        // Boxed, so that its state is gone while the call waits.
        let (call, demand) =
            Box::pin(prepare(route, caller, address, request, options, split)).await?;
        if let Some(options) = &job {
            let submission = Submission {
                jobs: &self.jobs,
                pool: &route.pool,
                caller,
                base: address.base(Some(&caller.config)),
                options,
                operations: demand.operations,
            };
            return Box::pin(submission.answer(call)).await;
        }
        let charge = caller.charge(demand.operations)?;
        Ok(route.pool.send(call).await.unwrap_or_else(|failure| {
            if matches!(failure, Failure::NotExecuted(_)) {
                caller.refund(charge);
            }
            failure.into_response()
        }))
    }
}

/// The call as the upstream is to see it, if the caller may make it.
async fn prepare(
    route: &Route,
    caller: &Caller,
    address: &Address<'_>,
    request: Request<Incoming>,
    options: Options,
    split: Option<&mut Split>,
) -> Result<(Call, Demand), Problem> {
    let (pool, caller) = (&*route.config, &*caller.config);
    let (head, body) = request.into_parts();
    let (method, mut headers) = (head.method, head.headers);
    policy::check_route(caller, pool, &method)?;
    let mut target = route.target(&head.uri)?;
    headers::strip_request(&mut headers);
    let mut demand = Demand::of(pool, &method, &target, &headers).check(caller)?;

    let links = || address.links_to(caller, pool);
    let dataverse = pool.kind == PoolKind::Dataverse;
    if dataverse && Links::may_be_in_query(target.as_str()) {
        target = Target::parse(&links().rewrite_query(target.as_str()), pool)?;
    }
    let has_content = !body.is_end_stream();
    let intake = match split {
        Some(split) => {
            split.links = dataverse.then(links);
            Intake::split(&mut headers)
        }
        None if dataverse && has_content => Intake::odata(links(), &method, &target, &mut headers)?,
        None => Intake::VERBATIM,
    };
    let (body, batch) = match has_content {
        true => Box::pin(intake.read(body)).await?,
        false => (Payload::default(), None),
    };
    if let Some(batch) = batch {
        demand = demand.with_parts(batch).check(caller)?;
    }
    policy::impose_user(caller, pool, &mut headers);

    let call = Call {
        method,
        target,
        headers,
        body,
        caller: caller.name.clone(),
        priority: options.priority,
        affinity: options.affinity,
        repeat: match demand.writes && !options.idempotent {
            true => Repeat::Never,
            false => Repeat::Safe,
        },
        patience: Patience::Direct,
        public_base: address.pool_base(caller, pool),
    };
    Ok((call, demand))
}
