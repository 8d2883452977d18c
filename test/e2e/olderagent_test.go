package e2e

import "time"

// windowIn returns the flag for a window of two hours, which opens after a wait.
func windowIn(wait time.Duration) string {
	opens := time.Now().UTC().Add(wait)
	return " --window " + opens.Format("15:04") + "-" + opens.Add(2*time.Hour).Format("15:04")
}

// giveWindowsToAnOlderAgent has a change of a value wait, on which such an agent would start without asking the hub.
func (s *site) giveWindowsToAnOlderAgent() {
	open, closed := windowIn(-time.Hour), windowIn(5*time.Hour)
	s.towline("set cluster site --value tills=1" + open)
	s.shipFile("app", "substitute: true\nrollout: {window: cluster}", configMap("a", "${cluster.values.tills}"))
	s.towline("set cluster site --value tills=2" + closed)
	s.awaitDelivery("app", s.name, waiting, "its window opens on")

	s.towline("set cluster site" + closed + open)
	s.awaitDelivery("app", s.name, waiting, "too old for several windows")
	equal(s.t, "the ConfigMaps", s.configMaps(), "a=1")
	s.towline("set cluster site --now")
	s.awaitConfigMaps("a=2")
	s.awaitDelivery("app", s.name, healthy, "")
}

func (s *site) restartWithAnOlderAgent() {
	s.ship("shop --wait", deployment("web", "web:1"))
	s.askForRestart("shop")
	s.awaitDelivery("shop", s.name, waiting, "too old to restart")
	s.ship("shop --wait", deployment("web", "web:1"), configMap("b", "1"))
	equal(s.t, "the generations after a later revision", s.generations(), "web=1")

	revision := s.askForRestart("shop")
	s.awaitDelivery("shop", s.name, waiting, "too old to restart")
	s.goOffline()
	program, err := testBed.Program("towline-agent")
	check(s.t, err)
	s.agent, err = s.member.StartProgram(s.t.Context(), program, s.home)
	check(s.t, err)
	supervise(s.t, "the newer agent", s.agent.Process)
	s.awaitHealthyAt("shop", revision)
	equal(s.t, "the generations after the upgrade", s.generations(), "web=2")
}
