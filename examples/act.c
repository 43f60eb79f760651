/* One Pendulum action as raw float32, with libcurl 7.84 or newer, on a little-endian machine:
 *
 *     cc examples/act.c -lcurl -o act && ./act URL 1 0 0.5
 */
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OBS = 3, ACTIONS = 1 };

/* Returns the version that answered, or 0 and leaves `actions` alone. */
static long act(CURL *curl, const float obs[OBS], float actions[ACTIONS]) {
    char *body = NULL;
    size_t size = 0;
    long status = 0, version = 0;
    struct curl_header *header;

    FILE *reply = open_memstream(&body, &size);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, reply);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, obs);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)sizeof(float[OBS]));
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    fclose(reply);

    if (result != CURLE_OK) {
        fprintf(stderr, "%s\n", curl_easy_strerror(result));
    } else if (status != 200) {
        fprintf(stderr, "HTTP %ld: %s\n", status, body);
    } else if (size != sizeof(float[ACTIONS])) {
        fprintf(stderr, "expected %d float32, got %zu bytes\n", ACTIONS, size);
    } else if (curl_easy_header(curl, "Actline-Version", 0, CURLH_HEADER, -1, &header) == 0) {
        memcpy(actions, body, size);
        version = atol(header->value);
    }
    free(body);
    return version;
}

int main(int argc, char **argv) {
    if (argc != 2 + OBS) {
        fprintf(stderr, "usage: %s URL COS SIN VELOCITY\n", argv[0]);
        return 2;
    }
    char url[2048];
    snprintf(url, sizeof url, "%s/act", argv[1]);
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/octet-stream");

    /* Keep one handle for the whole control loop: it keeps the connection open. */
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, getenv("ACTLINE_ROBOT_TOKEN"));
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, 1000L);

    float obs[OBS], actions[ACTIONS];
    for (int i = 0; i < OBS; i++) obs[i] = strtof(argv[2 + i], NULL);
    long version = act(curl, obs, actions);
    if (version) printf("version %ld: %.9g\n", version, actions[0]);

    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return !version;
}
