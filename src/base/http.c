#include <curl/curl.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/queue.h>

#include "base/http.h"
#include "base/text.h"

#define CONNECTIONS_MAX 24L
#define CONNECT_TIMEOUT_SEC 15L

/* libcurl may close a socket before it tells us. epoll could then not be made to forget it while a child that is just
 * starting still has it open, and would report on a source that is freed. So we watch a copy. */
typedef struct Socket {
        TAILQ_ENTRY(Socket) link;
        Http *http;
        int fd, copy;
        sd_event_source *source;
} Socket;

struct Http {
        unsigned references;
        TAILQ_HEAD(, Socket) sockets;
        sd_event *event;
        CURLM *multi;
        Timer timer;
};

struct HttpCall {
        Http *http;
        CURL *easy;
        struct curl_slist *headers, *connect_to;
        HttpRequest request;
        Buffer body;
        usec_t retry_after;
        bool too_large;
};

static const char *failure_describe(Arena *arena, HttpCall *call, CURLcode code) {
        long error = 0;

        if (call->too_large)
                return arena_printf(arena, "the reply is larger than %zu MiB", HTTP_BODY_MAX / MEBIBYTE);
        if (code == CURLE_COULDNT_CONNECT && curl_easy_getinfo(call->easy, CURLINFO_OS_ERRNO, &error) == CURLE_OK &&
            error != 0)
                return strerror((int) error);
        return curl_easy_strerror(code);
}

static void call_finish(HttpCall *call, CURLcode code) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        _cleanup_(buffer_done) Buffer body = TAKE(call->body, (Buffer){});
        HttpReply reply = { .body = { or_else(body.data, ""), body.size }, .retry_after = call->retry_after };

        if (code == CURLE_OK)
                curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &reply.status);
        else
                reply.failure = failure_describe(arena, call, code);
        call->request.on_reply(&reply, call->request.userdata);
}

static void drive(Http *http, curl_socket_t fd, int events) {
        int n;

        /* A callback may drop the last other reference. */
        http->references++;
        curl_multi_socket_action(http->multi, fd, events, &n);
        for (const CURLMsg *message; (message = curl_multi_info_read(http->multi, &n));) {
                char *call = NULL;

                if (message->msg == CURLMSG_DONE &&
                    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &call) == CURLE_OK)
                        call_finish((HttpCall *) call, message->data.result);
        }
        http_unref(http);
}

static int on_io(sd_event_source *source, int fd, uint32_t events, void *userdata) {
        const Socket *socket = userdata;

        drive(socket->http, socket->fd,
              (events & (EPOLLIN | EPOLLHUP) ? CURL_CSELECT_IN : 0) | (events & EPOLLOUT ? CURL_CSELECT_OUT : 0) |
                      (events & EPOLLERR ? CURL_CSELECT_ERR : 0));
        return 0;
}

static void on_timeout(void *userdata) {
        drive(userdata, CURL_SOCKET_TIMEOUT, 0);
}

static void socket_free(Socket *socket) {
        TAILQ_REMOVE(&socket->http->sockets, socket, link);
        event_source_drop(socket->source);
        closep(&socket->copy);
        free(socket);
}

static int on_socket_change(CURL *easy, curl_socket_t fd, int what, void *userdata, void *socket_data) {
        uint32_t events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0);
        Socket *socket = socket_data;
        Http *http = userdata;

        if (what == CURL_POLL_REMOVE) {
                if (socket)
                        socket_free(socket);
                return 0;
        }
        if (socket)
                return sd_event_source_set_io_events(socket->source, events) < 0 ? -1 : 0;

        socket = must(calloc(1, sizeof(Socket)));
        *socket = (Socket){ .http = http, .fd = fd, .copy = fcntl(fd, F_DUPFD_CLOEXEC, 3) };
        TAILQ_INSERT_TAIL(&http->sockets, socket, link);
        if (socket->copy < 0 ||
            sd_event_add_io(http->event, &socket->source, socket->copy, events, on_io, socket) < 0) {
                socket_free(socket);
                return -1;
        }

        curl_multi_assign(http->multi, fd, socket);
        return 0;
}

static int on_timer_change(CURLM *multi, long milliseconds, void *userdata) {
        Http *http = userdata;

        if (milliseconds < 0)
                timer_stop(&http->timer);
        else
                timer_after(&http->timer, (usec_t) milliseconds * USEC_PER_MSEC);
        return 0;
}

Http *http_new(sd_event *event) {
        Http *http = must(calloc(1, sizeof(Http)));

        if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
                abort();

        http->references = 1;
        TAILQ_INIT(&http->sockets);
        http->event = event;
        http->multi = must(curl_multi_init());
        timer_init(&http->timer, event, on_timeout, http);
        curl_multi_setopt(http->multi, CURLMOPT_SOCKETFUNCTION, on_socket_change);
        curl_multi_setopt(http->multi, CURLMOPT_SOCKETDATA, http);
        curl_multi_setopt(http->multi, CURLMOPT_TIMERFUNCTION, on_timer_change);
        curl_multi_setopt(http->multi, CURLMOPT_TIMERDATA, http);
        curl_multi_setopt(http->multi, CURLMOPT_MAX_HOST_CONNECTIONS, CONNECTIONS_MAX);
        return http;
}

void http_unref(Http *http) {
        if (!http || --http->references > 0)
                return;

        curl_multi_cleanup(http->multi);
        for (Socket *socket = TAILQ_FIRST(&http->sockets), *next; socket; socket = next) {
                next = TAILQ_NEXT(socket, link);
                socket_free(socket);
        }
        timer_done(&http->timer);
        free(http);
        curl_global_cleanup();
}

/* new_bytes have just been appended; only they can hold a line's end. */
static bool deliver_lines(HttpCall *call, size_t new_bytes) {
        char *start = call->body.data, *end = start + call->body.size;

        for (char *newline = end - new_bytes; (newline = memchr(newline, '\n', (size_t) (end - newline)));
             start = ++newline) {
                *newline = '\0';
                if (newline > start &&
                    !call->request.on_line((Bytes){ start, (size_t) (newline - start) }, call->request.userdata))
                        return false;
        }

        call->body.size = (size_t) (end - start);
        if (start != call->body.data)
                memmove(call->body.data, start, call->body.size + 1);
        return true;
}

static size_t on_data(char *data, size_t one, size_t size, void *userdata) {
        HttpCall *call = userdata;
        long status = 0;

        if (size > HTTP_BODY_MAX - call->body.size) {
                call->too_large = true;
                return 0;
        }
        buffer_append(&call->body, data, size);

        curl_easy_getinfo(call->easy, CURLINFO_RESPONSE_CODE, &status);
        return status == 200 && call->request.on_line && !deliver_lines(call, size) ? 0 : size;
}

/* CURLINFO_RETRY_AFTER is newer than libcurl 7.61. */
static size_t on_header(char *data, size_t one, size_t size, void *userdata) {
        static const char name[] = "Retry-After:";
        HttpCall *call = userdata;
        uint64_t seconds;

        if (size >= sizeof name && strncasecmp(data, name, strlen(name)) == 0) {
                _cleanup_(arena_freep) Arena *arena = arena_new();

                if (parse_number(text_trim(arena, arena_strndup(arena, data, size) + strlen(name)), &seconds) >= 0)
                        call->retry_after = MIN(seconds, 300) * USEC_PER_SEC;
        }
        return size;
}

static void add_header(HttpCall *call, const char *header) {
        call->headers = must(curl_slist_append(call->headers, header));
}

/* libcurl checks the URL's host, so the expected name goes there, and the connection is sent to the real one. */
static const char *url_with_server_name(Arena *arena, HttpCall *call, const HttpPeer *peer) {
        const char *host = startswith(peer->url, "https://");
        if (!host || !peer->server_name)
                return peer->url;

        size_t n = host[0] == '[' && strchr(host, ']') ? strcspn(host, "]") + 1 : strcspn(host, ":/");
        call->connect_to = must(curl_slist_append(NULL, arena_printf(arena, "::%.*s:", (int) n, host)));
        curl_easy_setopt(call->easy, CURLOPT_CONNECT_TO, call->connect_to);
        return arena_printf(arena, "https://%s%s", peer->server_name, host + n);
}

static void set_peer(Arena *arena, HttpCall *call, const HttpPeer *peer, const char *path) {
        CURL *easy = call->easy;

        curl_easy_setopt(easy, CURLOPT_URL, arena_printf(arena, "%s%s", url_with_server_name(arena, call, peer), path));
        curl_easy_setopt(easy, CURLOPT_SSLCERT, peer->certificate);
        curl_easy_setopt(easy, CURLOPT_SSLKEY, peer->key);
        /* A resumed session would go on presenting a certificate that has been rotated away. */
        curl_easy_setopt(easy, CURLOPT_SSL_SESSIONID_CACHE, 0L);
        if (peer->ca) {
                curl_easy_setopt(easy, CURLOPT_CAINFO, peer->ca);
                curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
        }
        if (peer->insecure) {
                curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
                curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
        }
        if (peer->proxy)
                curl_easy_setopt(easy, CURLOPT_PROXY, peer->proxy);
        if (peer->token)
                add_header(call, arena_printf(arena, "Authorization: Bearer %s", peer->token));
}

HttpCall *http_call(Http *http, const HttpPeer *peer, const HttpRequest *request) {
        _cleanup_(arena_freep) Arena *arena = arena_new();
        HttpCall *call = must(calloc(1, sizeof(HttpCall)));
        CURL *easy = must(curl_easy_init());

        *call = (HttpCall){ .http = http, .easy = easy, .request = *request };
        http->references++;
        set_peer(arena, call, peer, request->path);

        add_header(call, arena_printf(arena, "Accept: %s", or_else(request->accept, "application/json")));
        add_header(call, "Expect:");
        if (request->body) {
                add_header(call, arena_printf(arena, "Content-Type: %s", request->content_type));
                curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, request->body);
        }
        curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
        curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call->headers);
        curl_easy_setopt(easy, CURLOPT_USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);

        /* A connection per call: with HTTP/2, one that died in silence would take every retry with it. */
        curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long) CURL_HTTP_VERSION_1_1);
        curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
        curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_SEC);
        curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long) (request->timeout / USEC_PER_MSEC));
        curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);

        curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
        curl_easy_setopt(easy, CURLOPT_HEADERDATA, call);
        curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
        curl_easy_setopt(easy, CURLOPT_WRITEDATA, call);
        curl_easy_setopt(easy, CURLOPT_PRIVATE, call);
        if (curl_multi_add_handle(http->multi, easy) != CURLM_OK)
                abort();
        return call;
}

HttpCall *http_call_free(HttpCall *call) {
        if (!call)
                return NULL;

        curl_multi_remove_handle(call->http->multi, call->easy);
        curl_easy_cleanup(call->easy);
        curl_slist_free_all(call->headers);
        curl_slist_free_all(call->connect_to);
        buffer_done(&call->body);
        http_unref(call->http);
        free(call);
        return NULL;
}

const char *url_escape(Arena *arena, const char *text) {
        char *escaped = must(curl_easy_escape(NULL, or_else(text, ""), 0));
        const char *result = arena_strdup(arena, escaped);

        curl_free(escaped);
        return result;
}
