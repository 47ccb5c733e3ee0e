package api

// ReasonHibernationFailed is that of a session with OnTimeoutHibernate that could not be stored at its timeout.
const ReasonHibernationFailed Reason = "hibernation_failed"
