package gateway

import gwv1 "gw/proto/gw/v1"

// observer passes what happens on the path to the metrics, on_event and the fleet.
type observer struct{ g *Gateway }

func (o observer) Asked(id string, attempt *gwv1.Attempt) { o.g.events.approvalWaits(id, attempt) }

func (o observer) Refused(reason gwv1.Reason) { o.g.metrics.refused(reason) }

func (o observer) Ended(runID string, ended *gwv1.ActionEnded) {
	o.g.metrics.ended(ended.GetOutcome())
	if ended.GetRemoteStop() == gwv1.RemoteStop_REMOTE_STOP_UNCONFIRMED && o.g.fleet != nil {
		o.g.fleet.NoteUnconfirmedStop(runID)
	}
}
