/* Chains of threads in which each starts the next at once, so that one pass over /proc misses some. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_int stopping, chains;

static void *link_of_chain(void *unused) {
    pthread_t next;
    pthread_detach(pthread_self());
    if (stopping || pthread_create(&next, NULL, link_of_chain, NULL) != 0)
        chains--;
    usleep(200);
    return unused;
}

void start(int count) {
    pthread_t first;
    for (chains = count; count > 0; count--)
        pthread_create(&first, NULL, link_of_chain, NULL);
}

void stop(void) {
    for (stopping = 1; chains > 0;)
        usleep(1000);
}
