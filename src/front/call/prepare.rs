//! Turns a caller's request into the call that the upstream is to see, if the caller may make it.

use http::{Method, Request};
use http_body::Body as _;
use hyper::body::Incoming;

use super::address::Address;
use super::intake::Intake;
use super::options::Options;
use crate::dataverse::{Links, Operation, is_plain_batch};
use crate::front::callers::caller::Caller;
use crate::front::routes::Route;
use crate::grants;
use crate::jobs::{Split, count_rows};
use crate::pool::{Call, Patience};
use crate::protocol::{Demand, Protocol};
use crate::wire::{Code, Payload, Problem, Repeat, Target, headers};

pub struct Granted {
    pub call: Call,
    pub demand: Demand,
    /// What it counts against a quota, unless it is a split.
    pub operations: u64,
}

pub async fn prepare(
    route: &Route,
    Caller {
        config: caller,
        temp_use,
        ..
    }: &Caller,
    address: &Address<'_>,
    request: Request<Incoming>,
    options: Options,
    split: Option<&mut Split>,
) -> Result<Granted, Problem> {
    let (pool, (head, body)) = (&*route.config, request.into_parts());
    let (protocol, method, mut headers) = (route.protocol(&head.uri), head.method, head.headers);
    let check = |demand| grants::check(caller, &pool.name, demand).map(|()| demand);
    check(Demand::default())?;
    check_method(&method)?;
    let mut target = protocol.admit(route.target(&head.uri)?)?;
    headers::strip_request(&mut headers);
    let mut demand = check(protocol.demand(&method, target.as_str(), &headers))?;

    let links = || address.links_to(caller, pool);
    if protocol.has_links() && Links::may_be_in_query(target.as_str()) {
        target = Target::parse(&links().rewrite_query(target.as_str()))?;
    }
    let is_split = split.is_some();
    let has_content = !body.is_end_stream();
    let intake = match split {
        Some(split) => {
            split.links = protocol.has_links().then(links);
            Intake::split(&mut headers)
        }
        None if protocol == Protocol::Soap => Intake::envelope(&mut headers),
        None if protocol.has_links() && has_content => {
            Intake::odata(links(), &method, &target, &mut headers)?
        }
        None => Intake::VERBATIM,
    };
    let announced = protocol.announced_envelope(&method, &headers)?;
    let (body, batch) = match has_content {
        true => Box::pin(intake.read(body, temp_use)).await?,
        false => (Payload::default(), None),
    };
    if let Some(batch) = batch {
        demand = check(demand.with_parts(batch))?;
    }
    let mut envelope = None;
    if let Some(announced) = announced {
        let found = envelope.insert(Box::pin(announced.inspect(&body)).await?);
        demand = check(demand.with_envelope(found))?;
    }
    if let Some(user) = protocol.fixed_user(caller) {
        Protocol::act_as(Some(user), &mut headers);
    }

    let repeat = match demand.writes && !options.idempotent {
        true => Repeat::Never,
        false => Repeat::Safe,
    };
    let parts = batch
        .map(|it| it.parts)
        .or(envelope.as_ref().map(|it| it.requests));
    let operations = parts.unwrap_or(1).max(1);
    let operation = match (&envelope, batch) {
        (Some(envelope), _) => Protocol::operation_in(envelope, repeat),
        (_, Some(batch)) if batch.is_atomic() && is_plain_batch(target.as_str()) => {
            Operation::AtomicBatch
        }
        _ => protocol.operation(&method, target.as_str(), repeat),
    };
    let rows = match (protocol, operation) {
        (Protocol::WebApi, Operation::Bulk) if !is_split => Box::pin(count_rows(&body)).await,
        _ => None,
    };
    let call = Call {
        operation,
        method,
        target,
        headers,
        body,
        envelope,
        caller: caller.name.clone(),
        priority: options.priority,
        unmarked: caller.priority.is_none(),
        operations: rows.unwrap_or(operations as usize).max(1),
        affinity: options.affinity,
        repeat,
        patience: Patience::Direct,
    };
    Ok(Granted {
        call,
        demand,
        operations,
    })
}

/// TRACE and TRACK echo the request, with the pool's token. CONNECT would open a tunnel.
fn check_method(method: &Method) -> Result<(), Problem> {
    let refused = ["TRACE", "TRACK", "CONNECT"];
    if refused
        .iter()
        .any(|name| method.as_str().eq_ignore_ascii_case(name))
    {
        return Err(Code::Forbidden.because("the gateway does not forward TRACE or CONNECT"));
    }
    Ok(())
}
