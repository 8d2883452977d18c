package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"html/template"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/version"
)

//go:embed templates static
var files embed.FS

var templates = template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))

// page is what one address shows.
type page struct {
	Title string
	// Section is the tab that it is under.
	Section string
	// Each of parts is the template LAYOUT/PART, which is given data.
	layout string
	parts  []string
	data   any
	// costly says that it took too much work to be kept up to date.
	costly bool

	User *towlinev1.User
	Live bool
}

// part is one part of a page, rendered.
type part struct {
	ID   string        `json:"id"`
	HTML template.HTML `json:"html"`
}

func (p *page) render() (parts []part, _ error) {
	for _, name := range p.parts {
		var html strings.Builder
		if err := templates.ExecuteTemplate(&html, p.layout+"/"+name, p.data); err != nil {
			return nil, err
		}
		parts = append(parts, part{name, template.HTML(strings.TrimSpace(html.String()))}) //nolint:gosec // A template has made it.
	}
	return parts, nil
}

func (d *Dashboard) write(w http.ResponseWriter, r *http.Request, code int, p *page) {
	var html bytes.Buffer
	nonce, _ := r.Context().Value(nonceKey{}).(string)
	parts, err := p.render()
	if err == nil {
		err = templates.ExecuteTemplate(&html, "layout", struct {
			*page
			Layout, Nonce, Version string
			Parts                  []part
		}{p, p.layout, nonce, version.String(), parts})
	}
	if err != nil {
		d.Log.Error("cannot render a page", "page", p.layout, "error", err)
		http.Error(w, "the hub hit a bug; its log has the details", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(requestTimeout))
	w.WriteHeader(code)
	_, _ = html.WriteTo(w)
}

var httpStatuses = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.FailedPrecondition: http.StatusConflict,
	codes.AlreadyExists:      http.StatusConflict,
	codes.Aborted:            http.StatusConflict,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Unavailable:        http.StatusServiceUnavailable,
	codes.Canceled:           http.StatusServiceUnavailable,
	codes.DeadlineExceeded:   http.StatusGatewayTimeout,
}

// httpStatus returns the status for an error, and logs one that is the hub's own fault.
func (d *Dashboard) httpStatus(err error) int {
	code, expected := httpStatuses[status.Code(err)]
	if !expected {
		d.Log.Error("cannot serve a page", "error", err)
		return http.StatusInternalServerError
	}
	return code
}

type errorView struct{ Title, Message, Back string }

// fail answers with a page that says what went wrong.
func (d *Dashboard) fail(w http.ResponseWriter, r *http.Request, err error) {
	code := d.httpStatus(err)
	view := errorView{http.StatusText(code), sentence(status.Convert(err).Message()), localPath(r.PostForm.Get("next"))}
	if r.Method == http.MethodPost && code < http.StatusInternalServerError {
		view.Title = "Refused"
	}
	p := &page{Title: view.Title, layout: "error", parts: []string{"message"}, data: view}
	if cookie, err := r.Cookie(cookieName); err == nil && code < http.StatusTooManyRequests {
		stored, _ := d.Guard.IdentifySession(r.Context(), cookie.Value)
		p.User = stored.User
	}
	d.write(w, r, code, p)
}

// sentence turns an error's message into a sentence.
func sentence(message string) string {
	return strings.TrimSuffix(capital(token.Redact(message)), ".") + "."
}

func capital(s string) string {
	first, size := utf8.DecodeRuneInString(s)
	if size == 0 {
		return ""
	}
	return string(unicode.ToUpper(first)) + s[size:]
}

// assetVersion changes with the static files, so that browsers can keep them for good.
var assetVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	names, _ := fs.Glob(files, "static/*")
	for _, name := range names {
		data, _ := files.ReadFile(name)
		sum.Write(data)
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
})

func serveAsset(w http.ResponseWriter, r *http.Request) {
	// In the middle of an upgrade, one replica's page may ask another for its files.
	if r.URL.Query().Get("v") == assetVersion() {
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	}
	http.ServeFileFS(w, r, files, "static/"+path.Base(r.PathValue("file")))
}
