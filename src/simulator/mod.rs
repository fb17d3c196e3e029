//! A stand-in for Dataverse and Entra that shares no logic with the gateway.
