package store

// Topic is a kind of thing that a commit can change. The numbers are stored.
type Topic int32

// The topics, with the fields of Change that each one sets.
const (
	TopicCluster      Topic = iota // Cluster
	TopicOrders                    // Cluster: something that its agent must be told
	TopicDistribution              // Distribution
	TopicDelivery                  // Distribution and Cluster
	TopicUser                      // User: their role, groups or scope
	TopicRevocation                // User, and Token unless it is all of theirs
	TopicEvent
	TopicAuthority
	TopicReplica
	TopicSync
	TopicAudit
	TopicFreeze
	TopicNotifier
)

// Change names something that a commit may have changed.
type Change struct {
	Topic                              Topic
	Cluster, Distribution, User, Token string
}

// Subscribe calls notify after each commit, for each of its changes, until cancel is called. notify
// must not block. In a shared database the calls come from [Store.Follow], and so a moment later.
func (s *Store) Subscribe(notify func(Change)) (cancel func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscribers[&notify] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.subscribers, &notify)
	}
}

func (s *Store) publish(changes []Change) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for notify := range s.subscribers {
		for _, change := range changes {
			(*notify)(change)
		}
	}
}
