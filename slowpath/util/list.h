/* Circular, doubly linked lists whose links lie inside the members. */
#ifndef ACCEL_LIST_H
#define ACCEL_LIST_H

#include "common/base/base.h"

/* A zeroed link is on no list. A head needs list_init(). */
struct list {
	struct list *prev, *next;
};

static inline void list_init(struct list *head)
{
	head->prev = head->next = head;
}

static inline bool list_is_empty(const struct list *head)
{
	return head->next == head;
}

static inline void list_append(struct list *head, struct list *link)
{
	*link = (struct list){ head->prev, head };
	head->prev->next = link;
	head->prev = link;
}

static inline void list_remove(struct list *link)
{
	if (!link->next)
		return;
	link->prev->next = link->next;
	link->next->prev = link->prev;
	*link = (struct list){ 0 };
}

#define list_first(head, type, member) \
	(list_is_empty(head) ? NULL : container_of((head)->next, type, member))

/* The body may remove the member that it is given, and no other. */
#define list_for_each(item, head, type, member)                                   \
	for (type *item = container_of((head)->next, type, member), *item##_next; \
	     &item->member != (head) &&                                           \
	     (item##_next = container_of(item->member.next, type, member), true); \
	     item = item##_next)

#endif
