/* One thread that does jobs in the order in which they were queued. */
#ifndef SUITE_WORKER_H
#define SUITE_WORKER_H

#include <pthread.h>

enum { MAX_JOBS = 16 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t queued, drained;
    void *jobs[MAX_JOBS];
    unsigned added, finished;
} worker = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void do_job(void *job);

static void *work(void *unused)
{
    pthread_mutex_lock(&worker.lock);
    for (;;) {
        while (worker.finished == worker.added)
            pthread_cond_wait(&worker.queued, &worker.lock);
        void *job = worker.jobs[worker.finished % MAX_JOBS];
        pthread_mutex_unlock(&worker.lock);
        do_job(job);
        pthread_mutex_lock(&worker.lock);
        if (++worker.finished == worker.added)
            pthread_cond_signal(&worker.drained);
    }
    return unused;
}

static void start_worker(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, NULL))
        exit(1);
}

/* Returns 0 if the queue is full. */
static int queue_job(void *job)
{
    pthread_mutex_lock(&worker.lock);
    int has_room = worker.added - worker.finished < MAX_JOBS;
    if (has_room)
        worker.jobs[worker.added++ % MAX_JOBS] = job;
    pthread_mutex_unlock(&worker.lock);
    pthread_cond_signal(&worker.queued);
    return has_room;
}

static void wait_for_worker(void)
{
    pthread_mutex_lock(&worker.lock);
    while (worker.finished != worker.added)
        pthread_cond_wait(&worker.drained, &worker.lock);
    pthread_mutex_unlock(&worker.lock);
}

#endif
