//! What Dataverse puts on the wire, as pure functions.
