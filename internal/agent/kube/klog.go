package kube

import (
	"github.com/go-logr/logr"
	"github.com/hashicorp/go-hclog"
	"k8s.io/klog/v2"
)

// RouteKlog sends client-go's log to log.
func RouteKlog(log hclog.Logger) { klog.SetLogger(logr.New(klogSink{log})) }

// klogSink turns everything down by a level: the agent reports what matters in its own words.
type klogSink struct{ log hclog.Logger }

func (klogSink) Init(logr.RuntimeInfo) {}

// Enabled leaves out the verbose levels, where client-go logs the bodies of requests.
func (s klogSink) Enabled(level int) bool { return level == 0 && s.log.IsDebug() }

func (s klogSink) Info(_ int, message string, fields ...any) { s.log.Debug(message, fields...) }

func (s klogSink) Error(err error, message string, fields ...any) {
	s.log.Warn(message, append(fields, "error", err)...)
}

func (s klogSink) WithValues(fields ...any) logr.LogSink { return klogSink{s.log.With(fields...)} }

func (s klogSink) WithName(name string) logr.LogSink { return klogSink{s.log.Named(name)} }
